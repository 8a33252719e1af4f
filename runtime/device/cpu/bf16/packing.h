// Rounds a product's factors to bf16, and lays them out as both AMX and AVX512-BF16 read them.
//
// The unit is a pair: two values that follow each other in depth, in 32 bits. A line is a row of `a` or a column of
// `b`. A strip is SIDE lines, as a run of steps through the depth. Zeros fill up the last step and the last strip.
#pragma once

#include <stdbool.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cpu/kernels/expand.h"

enum { TILE_SIDE = 16, SIDE = 2 * TILE_SIDE };

// SIDE lines by SIDE of depth, as two of AMX's tiles. They are [line][pair] in `a`, and [pair][line] in `b`.
typedef struct {
    _Alignas(64) int32_t tiles[2][TILE_SIDE][TILE_SIDE];
} PairStep;

// Part of a factor, and where it goes.
typedef struct {
    const float *values;
    const PackedMatrix *packed; // optional: stands for `values`
    int64_t stride;
    Rectangle area; // as stored
    bool is_b, is_transposed;
    PairStep *strips; // [lines / SIDE, steps]
    int steps;
} FactorPart;

// A factor is read in patches of SIDE stored rows, and these in squares, each of which makes a step.
enum { PATCH_COLUMNS = 8 * SIDE };
typedef float PatchScratch[SIDE * PATCH_COLUMNS];

typedef struct {
    const char *first;
    int64_t row_bytes;
    DType type;
} StoredValues;

INLINE Vector load_widened(StoredValues from, int row, int column) {
    return load_stored(from.first + row * from.row_bytes, column, LANES, from.type);
}

// From a stored row that runs along the depth: LANES pairs of one line.
INLINE Integers pairs_of_line(StoredValues from, int line, int pair) {
    return round_to_pairs(load_widened(from, line, 2 * pair), load_widened(from, line, 2 * pair + LANES));
}

// From two stored rows that run across it: one pair of each of LANES lines.
INLINE Integers pair_of_lines(StoredValues from, int line, int pair) {
    Vector even = load_widened(from, 2 * pair, line), odd = load_widened(from, 2 * pair + 1, line);
    return round_to_pairs(SHUFFLE(even, odd, LOWER_PAIRS), SHUFFLE(even, odd, UPPER_PAIRS));
}

static bool is_stored_along_depth(const FactorPart *part) {
    return part->is_b == part->is_transposed;
}

// Transposing comes after rounding, where it has half as much to move.
INLINE void pack_square(PairStep *to, StoredValues from, const FactorPart *part) {
    for (int line = 0; line < SIDE; line += LANES)
        for (int pair = 0; pair < TILE_SIDE; pair += LANES) {
            Vector pairs[LANES];
            if (is_stored_along_depth(part)) {
                UNROLLED for (int i = 0; i < LANES; i++) {
                    pairs[i] = (Vector)pairs_of_line(from, line + i, pair);
                }
            } else {
                UNROLLED for (int i = 0; i < LANES; i++) {
                    pairs[i] = (Vector)pair_of_lines(from, line, pair + i);
                }
            }
            if (part->is_transposed)
                transpose_square(pairs);
            int row = part->is_b ? pair : line % TILE_SIDE, column = part->is_b ? line % TILE_SIDE : pair;
            UNROLLED for (int i = 0; i < LANES; i++) {
                store((float *)&to->tiles[line / TILE_SIDE][row + i][column], pairs[i]);
            }
        }
}

// Widening bf16 and rounding it again changes no normal value, and costs less than waiting for it.
static void pack_whole_square(PairStep *to, StoredValues from, const FactorPart *part) {
    if (from.type == DTYPE_F32)
        pack_square(to, (StoredValues){from.first, from.row_bytes, DTYPE_F32}, part);
    else if (from.type == DTYPE_BF16)
        pack_square(to, (StoredValues){from.first, from.row_bytes, DTYPE_BF16}, part);
    else
        pack_square(to, (StoredValues){from.first, from.row_bytes, DTYPE_F16}, part);
}

// Only from fp32.
static void pack_partial_square(PairStep *to, StoredValues from, int rows, int columns, const FactorPart *part) {
    float padded[SIDE][SIDE];
    for (int row = 0; row < SIDE; row++)
        for (int i = 0; i < SIDE; i += LANES)
            store(&padded[row][i], row < rows && i < columns
                                       ? load_some((const float *)(from.first + row * from.row_bytes) + i, columns - i)
                                       : splat(0));
    pack_whole_square(to, (StoredValues){(const char *)padded, sizeof padded[0], DTYPE_F32}, part);
}

// Whole squares in one element type are read where they lie. Any other patch of a packed matrix is expanded first.
static StoredValues find_patch(const FactorPart *part, Rectangle patch, PatchScratch expanded) {
    if (!part->packed)
        return (StoredValues){(const char *)(part->values + patch.row * part->stride + patch.column),
                              part->stride * (int64_t)sizeof(float), DTYPE_F32};
    int64_t row = patch.row, columns = part->packed->columns;
    const PackedPart *stored = packed_part(part->packed, &row);
    if (!storage_is_nf4(stored->storage) && row + SIDE <= stored->rows && patch.rows == SIDE &&
        patch.columns % SIDE == 0)
        return (StoredValues){(const char *)stored->data + storage_bytes(stored->storage, row * columns + patch.column),
                              storage_bytes(stored->storage, columns), (DType)stored->storage};
    packed_read(part->packed, patch, expand_nf4, expanded);
    return (StoredValues){(const char *)expanded, patch.columns * (int64_t)sizeof(float), DTYPE_F32};
}

static void fetch_square_below(StoredValues square, int64_t square_bytes) {
    for (int row = SIDE; row < 2 * SIDE; row++)
        for (int64_t at = 0; at < square_bytes; at += sizeof(float[LINE]))
            fetch((const float *)(square.first + row * square.row_bytes + at));
}

static int64_t patch_count(const FactorPart *part) {
    return divide_up(part->area.rows, SIDE) * divide_up(part->area.columns, PATCH_COLUMNS);
}

// One thread packs a part of `b` from top to bottom, in runs too short for the processor to fetch ahead by itself.
// Not all of it was fetched earlier if this is the thread's first block, or if the last had few rows.
static void pack_patch(const FactorPart *part, int64_t index, PatchScratch expanded) {
    Rectangle area = part->area;
    int64_t across = divide_up(area.columns, PATCH_COLUMNS);
    int64_t top = index / across * SIDE, left = index % across * PATCH_COLUMNS;
    Rectangle patch = {area.row + top, area.column + left, (int)min_i64(SIDE, area.rows - top),
                       (int)min_i64(PATCH_COLUMNS, area.columns - left)};
    StoredValues square = find_patch(part, patch, expanded);
    bool fetches = part->is_b && top + SIDE < area.rows && square.first != (const char *)expanded;
    int64_t square_bytes = SIDE * (int64_t)dtype_size(square.type);
    for (int column = 0; column < patch.columns; column += SIDE, square.first += square_bytes) {
        int64_t down = top / SIDE, right = (left + column) / SIDE;
        PairStep *to =
            part->strips + (is_stored_along_depth(part) ? down * part->steps + right : right * part->steps + down);
        if (fetches)
            fetch_square_below(square, square_bytes);
        if (patch.rows == SIDE && column + SIDE <= patch.columns)
            pack_whole_square(to, square, part);
        else
            pack_partial_square(to, square, patch.rows, patch.columns - column, part);
    }
}
