// A strip of `a` times a strip of `b`, which gives a square of the output: on AMX, and on AVX512-BF16.
// Each element is summed in order of depth, so its bits do not depend on which square it falls in.
#pragma once

#include "runtime/device/bf16_units.h"
#include "runtime/device/cpu/bf16/packing.h"
#include "runtime/device/cpu/kernels/fetch_list.h"

// out[rows, columns] = addend + alpha * a * b
typedef struct {
    float *out;
    const float *addend; // optional; may be `out`
    int64_t out_stride, addend_stride;
    const PairStep *a, *b;
    int rows, columns; // at most SIDE
    int depth;
    float alpha;
} OutputSquare;

// Of a whole square.
enum { FETCHES_PER_STEP = 16 };

INLINE void fetch_several(Fetches *fetches, int count) {
    UNROLLED for (int i = 0; i < count; i++) {
        fetch_next(fetches);
    }
}

// LANES sums from `column` on, of which some or all may lie outside the square.
INLINE void store_vector(const OutputSquare *to, int row, int column, Vector sums) {
    int count = to->columns - column;
    if (row >= to->rows || count <= 0)
        return;
    Vector addend = to->addend ? load_some(to->addend + row * to->addend_stride + column, count) : splat(0);
    store_some(to->out + row * to->out_stride + column, multiply_add(sums, splat(to->alpha), addend), count);
}

// AMX. Tiles 0 to 3 hold the sums, 4 and 5 a step of `a`, and 6 and 7 one of `b`, so each load serves two products.

enum { TILE_ROW_BYTES = sizeof(int32_t[TILE_SIDE]) };

// Until _tile_release, the thread's tiles are saved at every switch of context.
static void configure_tiles(void) {
#define EIGHT(value) value, value, value, value, value, value, value, value
    // Static, since GCC 12 takes the instruction to read only 8 bytes, and would drop stores to the rest.
    static const struct {
        _Alignas(64) uint8_t palette;
        uint8_t start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } CONFIG = {.palette = 1, .row_bytes = {EIGHT(TILE_ROW_BYTES)}, .rows = {EIGHT(TILE_SIDE)}};
#undef EIGHT
    _Static_assert(sizeof CONFIG == 64, "as LDTILECFG reads it");
    _tile_loadconfig(&CONFIG);
}

// Tiles are not renamed, so a load waits for the last product that reads its tile: each stands as late as it can.
// `b` streams past the first-level cache, which is left to `a`.
static void multiply_on_amx(const OutputSquare *square, Fetches fetches) {
    const OutputSquare own = *square;
    _Alignas(64) float sums[SIDE][SIDE];
    __asm__ volatile("" ::: "memory"); // GCC 12 does not know that loading a tile reads what was packed
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int step = 0; step * SIDE < own.depth; step++) {
        _tile_loadd(4, own.a[step].tiles[0], TILE_ROW_BYTES);
        _tile_stream_loadd(6, own.b[step].tiles[0], TILE_ROW_BYTES);
        _tile_dpbf16ps(0, 4, 6);
        _tile_stream_loadd(7, own.b[step].tiles[1], TILE_ROW_BYTES);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, own.a[step].tiles[1], TILE_ROW_BYTES);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
        fetch_several(&fetches, FETCHES_PER_STEP);
    }
    _tile_stored(0, &sums[0][0], sizeof sums[0]);
    _tile_stored(1, &sums[0][TILE_SIDE], sizeof sums[0]);
    _tile_stored(2, &sums[TILE_SIDE][0], sizeof sums[0]);
    _tile_stored(3, &sums[TILE_SIDE][TILE_SIDE], sizeof sums[0]);
    for (int row = 0; row < own.rows; row++)
        for (int column = 0; column < SIDE; column += LANES)
            store_vector(&own, row, column, load(&sums[row][column]));
}

// AVX512-BF16. Sixteen sums in registers cover the instruction's latency.

enum { SUMS = 16 };

// Rows from `row`, and LANES columns from `lane` of each of the first `tiles` tiles of `b`. That is a constant.
INLINE void multiply_rows(const OutputSquare *square, int row, int lane, int tiles, Fetches *fetches) {
    const int rows = SUMS / tiles;
    Vector sums[SUMS];
    UNROLLED for (int i = 0; i < SUMS; i++) {
        sums[i] = splat(0);
    }
    for (int step = 0; step * SIDE < square->depth; step++) {
        const int32_t(*a)[TILE_SIDE] = &square->a[step].tiles[row / TILE_SIDE][row % TILE_SIDE];
        const PairStep *b = &square->b[step];
        int64_t pairs = min_i64(TILE_SIDE, divide_up(square->depth - step * SIDE, 2));
        fetch_several(fetches, FETCHES_PER_STEP * rows / SIDE);
        for (int64_t pair = 0; pair < pairs; pair++) {
            UNROLLED for (int i = 0; i < SUMS; i++) {
                sums[i] = add_pair_products(sums[i], (Integers){0} + a[i / tiles][pair],
                                            (Integers)load((const float *)&b->tiles[i % tiles][pair][lane]));
            }
        }
    }
    UNROLLED for (int i = 0; i < SUMS; i++) {
        store_vector(square, row + i / tiles, i % tiles * TILE_SIDE + lane, sums[i]);
    }
}

INLINE void multiply_by_tiles(OutputSquare square, int tiles, Fetches fetches) {
    for (int row = 0; row < square.rows; row += SUMS / tiles)
        for (int lane = 0; lane < TILE_SIDE; lane += LANES)
            multiply_rows(&square, row, lane, tiles, &fetches);
}

// A function of its own, so that it has all the registers. An adapter's rank often fits in one tile.
__attribute__((noinline)) static void multiply_on_avx512(const OutputSquare *square, Fetches fetches) {
    if (square->columns > TILE_SIDE)
        multiply_by_tiles(*square, 2, fetches);
    else
        multiply_by_tiles(*square, 1, fetches);
}

static void multiply_square(Bf16Unit unit, const OutputSquare *square, Fetches fetches) {
    (unit == BF16_AMX ? multiply_on_amx : multiply_on_avx512)(square, fetches);
}
