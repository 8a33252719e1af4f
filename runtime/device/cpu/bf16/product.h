// Matrix products whose factors are rounded to bf16, with sums in fp32. Include the instructions first.
//
// Reading and rounding a value takes as long as hundreds of multiply-adds on AMX, so each is packed as seldom as can
// be. A product goes in rounds. In each, all threads pack a part of `a` once, into memory that they share. Then a
// thread takes a block of the output, and packs that block's part of `b`, which stays in the second-level cache while
// the strips of `a` pass by. Rounds are deep, since each one reads and writes the output. Only the cuts in depth affect
// rounding, and they depend on `k` alone.
#pragma once

#include "runtime/common/base/pulse.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/bf16/squares.h"

enum { ROUND_STEPS = 32, BLOCK_STRIPS = 8, SHARED_STEPS = CPU_BF16_SHARED_BYTES / sizeof(PairStep) };

typedef struct {
    PairStep b[BLOCK_STRIPS * ROUND_STEPS];
    PatchScratch expanded;
} Bf16Scratch;
_Static_assert(sizeof(Bf16Scratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds a block's part of `b`");

typedef struct {
    const Matmul *op;
    Bf16Unit unit;
    int threads;
    int64_t row, start;
    int rows, depth;
    FactorPart a;
    int block_rows, block_columns; // multiples of SIDE
} ProductRound;

// `lines` lines from `line`, through the round's depth.
static Rectangle stored_area(const ProductRound *round, bool is_along_depth, int64_t line, int lines) {
    return is_along_depth ? (Rectangle){line, round->start, lines, round->depth}
                          : (Rectangle){round->start, line, round->depth, lines};
}

static FactorPart factor_part(const ProductRound *round, bool is_b, int64_t line, int lines, PairStep *strips) {
    const Matmul *op = round->op;
    FactorPart part = {.values = is_b ? op->b : op->a,
                       .packed = is_b ? op->packed_b : NULL,
                       .stride = is_b ? op->b_stride : op->a_stride,
                       .is_b = is_b,
                       .is_transposed = is_b ? op->transpose_b : op->transpose_a,
                       .strips = strips,
                       .steps = (int)divide_up(round->depth, SIDE)};
    part.area = stored_area(round, is_stored_along_depth(&part), line, lines);
    return part;
}

static void pack_patches(const void *part, Span span) {
    for (int64_t patch = span.first; patch < span.end; patch++)
        pack_patch(part, patch, ((Bf16Scratch *)span.scratch)->expanded);
}

// Part of the output. Rows count from the round's first.
typedef struct {
    int row, rows;
    int64_t column;
    int columns;
} OutputBlock;

static int64_t blocks_across(const ProductRound *round) {
    return divide_up(round->op->n, round->block_columns);
}

static int64_t block_count(const ProductRound *round) {
    return divide_up(round->rows, round->block_rows) * blocks_across(round);
}

// It is empty beyond the last one.
static OutputBlock block_at(const ProductRound *round, int64_t index) {
    if (index >= block_count(round))
        return (OutputBlock){0};
    int64_t row = index / blocks_across(round) * round->block_rows;
    int64_t column = index % blocks_across(round) * round->block_columns;
    return (OutputBlock){(int)row, (int)min_i64(round->block_rows, round->rows - row), column,
                         (int)min_i64(round->block_columns, round->op->n - column)};
}

// The rows from `row` on that one strip of `a` gives.
static OutputBlock strip_at(OutputBlock block, int row) {
    return (OutputBlock){block.row + row, (int)min_i64(SIDE, block.rows - row), block.column, block.columns};
}

static float *first_output(const ProductRound *round, OutputBlock block) {
    return (float *)round->op->out + (round->row + block.row) * round->op->out_stride + block.column;
}

static const PairStep *strip_of_a(const ProductRound *round, OutputBlock strip) {
    return round->a.strips + strip.row / SIDE * round->a.steps;
}

static void multiply_strip(const ProductRound *round, OutputBlock strip, const PairStep *b, Upcoming *upcoming) {
    enum { LONGEST_ROW = ROUND_STEPS * SIDE / LINE };
    const Matmul *op = round->op;
    const float *list[ROUND_STEPS * FETCHES_PER_STEP + LONGEST_ROW + LINE];
    bool adds = op->accumulate || round->start > 0;
    OutputSquare square = {.out_stride = op->out_stride,
                           .addend_stride = adds ? op->out_stride : 0,
                           .a = strip_of_a(round, strip),
                           .rows = strip.rows,
                           .depth = round->depth,
                           .alpha = op->alpha};
    for (int column = 0; column < strip.columns; column += SIDE) {
        square.b = b + column / SIDE * round->a.steps;
        square.columns = (int)min_i64(SIDE, strip.columns - column);
        square.out = first_output(round, strip) + column;
        square.addend = adds ? square.out : op->bias ? (const float *)op->bias + strip.column + column : NULL;
        multiply_square(round->unit, &square, list_upcoming(list, list + round->a.steps * FETCHES_PER_STEP, upcoming));
    }
}

// What an empty block reads is empty too.

static Region region_of_output(const ProductRound *round, OutputBlock block) {
    return (Region){first_output(round, block), round->op->out_stride, block.rows, block.columns};
}

static Region region_of_packed_a(const ProductRound *round, OutputBlock strip) {
    enum { STEP_FLOATS = sizeof(PairStep) / sizeof(float) };
    return (Region){(const float *)strip_of_a(round, strip), STEP_FLOATS, strip.rows ? round->a.steps : 0, STEP_FLOATS};
}

static Region region_of_stored_b(const ProductRound *round, OutputBlock block) {
    Rectangle area = stored_area(round, round->op->transpose_b, block.column, block.columns);
    return block.rows ? memory_of_b(round->op, area) : (Region){0};
}

// Meanwhile each strip fetches the next one's `a` and output, and a share of the next block's `b`.
static void multiply_block(const ProductRound *round, OutputBlock block, OutputBlock next, Bf16Scratch *scratch) {
    FactorPart b = factor_part(round, true, block.column, block.columns, scratch->b);
    pack_patches(&b, (Span){0, patch_count(&b), scratch});
    int64_t squares = divide_up(block.columns, SIDE);
    Upcoming upcoming = {.b = lines_of(region_of_stored_b(round, next), divide_up(block.rows, SIDE) * squares)};
    for (int row = 0; row < block.rows; row += SIDE) {
        OutputBlock after = row + SIDE < block.rows ? strip_at(block, row + SIDE) : strip_at(next, 0);
        upcoming.out = lines_of(region_of_output(round, after), squares);
        upcoming.a = lines_of(region_of_packed_a(round, after), squares);
        multiply_strip(round, strip_at(block, row), b.strips, &upcoming);
    }
}

// A thread's next block is a guess: in a large product, threads that keep pace take them in turn.
static void multiply_round_blocks(const void *context, Span span) {
    const ProductRound *round = context;
    if (round->unit == BF16_AMX)
        configure_tiles();
    for (int64_t block = span.first; block < span.end; block++) {
        multiply_block(round, block_at(round, block), block_at(round, block + round->threads), span.scratch);
        pulse_advance();
    }
    if (round->unit == BF16_AMX)
        _tile_release();
}

// The blocks with which the last thread finishes soonest. Packing a value of `b` costs about as much as `packing` rows
// of arithmetic on it, and reading a packed one of `a` as much as `streaming` columns. Those are estimates from the
// units' peaks, of 512 and 64 multiply-adds a cycle, and 8 bytes a cycle from beyond the second-level cache.
static void choose_blocks(ProductRound *round) {
    int threads = round->threads, packing = round->unit == BF16_AMX ? 256 : 32, streaming = packing / 2;
    int64_t least = INT64_MAX, n = round->op->n, most_down = min_i64(threads, divide_up(round->rows, SIDE));
    for (int64_t down = 1; down <= most_down; down++)
        for (int64_t columns = min_i64(BLOCK_STRIPS * SIDE, round_up(n, SIDE)); columns > 0; columns -= SIDE) {
            int64_t rows = round_up(divide_up(round->rows, down), SIDE);
            int64_t blocks = divide_up(round->rows, rows) * divide_up(n, columns);
            int64_t time = divide_up(blocks, threads) * (rows * columns + packing * columns + streaming * rows);
            if (time < least) {
                least = time;
                round->block_rows = (int)rows;
                round->block_columns = (int)columns;
            }
        }
}

static void multiply_round(Backend *backend, ProductRound *round) {
    round->a = factor_part(round, false, round->row, round->rows, cpu_of(backend)->bf16_shared);
    int64_t patches = patch_count(&round->a);
    cpu_run(backend, pack_patches, &round->a, patches, divide_up((int64_t)round->rows * round->depth, patches));
    choose_blocks(round);
    cpu_run(backend, multiply_round_blocks, round, block_count(round),
            round->block_columns * (round->depth + round->block_rows * divide_up(round->depth, 64)));
}

// The size of the fewest equal parts of at most `most` strips or steps.
static int even_share(int size, int64_t most) {
    return (int)round_up(divide_up(size, divide_up(size, most * SIDE)), SIDE);
}

void cpu_bf16_matmul(Backend *backend, Bf16Unit unit, const Matmul *op) {
    int depth = even_share(op->k, ROUND_STEPS), rows = even_share(op->m, SHARED_STEPS / (depth / SIDE));
    ProductRound round = {.op = op, .unit = unit, .threads = cpu_of(backend)->threads};
    for (round.row = 0; round.row < op->m; round.row += rows)
        for (round.start = 0; round.start < op->k; round.start += depth) {
            round.rows = (int)min_i64(rows, op->m - round.row);
            round.depth = (int)min_i64(depth, op->k - round.start);
            multiply_round(backend, &round);
        }
}
