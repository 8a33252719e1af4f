// Large matrix products.
//
// A thread takes a block of the output and works through it in slabs, across and then in depth. A slab of `b` is packed
// into panels, which stay in the second-level cache while the rows of `a` pass by in bands. Where those are packed too,
// the first slab of each depth does it for the others. Meanwhile the tiles fetch the next band and the next slab, so
// that reading memory overlaps with arithmetic. Only the cuts in depth affect rounding, and they depend on `k` alone.
#pragma once

#include "runtime/common/base/pulse.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/expand.h"
#include "runtime/device/cpu/kernels/packing.h"

// A slab and the next one fit well within the second-level cache that usually comes with vectors of this width.
enum { SLAB_DEPTH = 384, SLAB_COLUMNS = LANES > 8 ? 256 : 96 };
// Rows of `a` are packed a band at a time, which is whole cache lines of a transposed one.
enum { BAND_STRIPS = 8, BAND_ROWS = BAND_STRIPS * TILE_ROWS, BLOCK_ROWS = 172 * TILE_ROWS, BLOCK_COLUMNS = 768 };

typedef struct {
    float panels[SLAB_DEPTH * SLAB_COLUMNS];
    float strips[BLOCK_ROWS * SLAB_DEPTH];
    float expanded[SLAB_DEPTH * TILE_COLUMNS]; // of a packed `b`, on its way into a panel
} MatmulScratch;
_Static_assert(sizeof(MatmulScratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds the packed operands");

typedef struct {
    const Matmul *op;
    int rows, columns, depth; // of a block, and of a slab
    int threads;
    OperandOrder order;
    int64_t across, blocks;
} Blocking;

// Part of a block. It is empty beyond the last one.
typedef struct {
    int64_t block, row, column, start;
    int rows, columns, depth;
    int passed; // the block's columns before it
} Slab;

static Slab slab_at(const Blocking *blocking, int64_t block, int64_t start, int passed) {
    const Matmul *op = blocking->op;
    if (block >= blocking->blocks)
        return (Slab){.block = block};
    Slab slab = {.block = block,
                 .row = block / blocking->across * blocking->rows,
                 .column = block % blocking->across * blocking->columns + passed,
                 .start = start,
                 .passed = passed};
    slab.rows = (int)min_i64(blocking->rows, op->m - slab.row);
    slab.columns = (int)min_i64(SLAB_COLUMNS, min_i64(blocking->columns - passed, op->n - slab.column));
    slab.depth = (int)min_i64(blocking->depth, op->k - start);
    return slab;
}

// Threads that keep pace take blocks in turn, which is the guess at a block's end.
static Slab slab_after(const Blocking *blocking, Slab slab) {
    if (slab.passed + slab.columns < blocking->columns && slab.column + slab.columns < blocking->op->n)
        return slab_at(blocking, slab.block, slab.start, slab.passed + slab.columns);
    if (slab.start + slab.depth < blocking->op->k)
        return slab_at(blocking, slab.block, slab.start + slab.depth, 0);
    return slab_at(blocking, slab.block + blocking->threads, 0, 0);
}

static Slab band_of(Slab slab, int row) {
    slab.row += row;
    slab.rows = (int)min_i64(BAND_ROWS, slab.rows - row);
    return slab;
}

static Region region_of_a(const Matmul *op, Slab slab) {
    const float *a = op->a;
    return op->transpose_a ? (Region){a + slab.start * op->a_stride + slab.row, op->a_stride, slab.depth, slab.rows}
                           : (Region){a + slab.row * op->a_stride + slab.start, op->a_stride, slab.rows, slab.depth};
}

// As stored.
static Rectangle area_of_b(const Matmul *op, Slab slab) {
    return op->transpose_b ? (Rectangle){slab.column, slab.start, slab.columns, slab.depth}
                           : (Rectangle){slab.start, slab.column, slab.depth, slab.columns};
}

static Region region_of_b(const Matmul *op, Slab slab) {
    return memory_of_b(op, area_of_b(op, slab));
}

static Region values_of_b(const Matmul *op, Slab piece, MatmulScratch *scratch) {
    if (!op->packed_b)
        return region_of_b(op, piece);
    Rectangle area = area_of_b(op, piece);
    packed_read(op->packed_b, area, expand_nf4, scratch->expanded);
    return (Region){scratch->expanded, area.columns, area.rows, area.columns};
}

static Region region_of_out(const Matmul *op, Slab slab) {
    return (Region){(const float *)op->out + slab.row * op->out_stride + slab.column, op->out_stride, slab.rows,
                    slab.columns};
}

// A few stored rows at a time, to read memory in order.
static void pack_b(const Matmul *op, Slab slab, MatmulScratch *scratch) {
    enum { RUN = 8 };
    Slab piece = slab;
    if (op->transpose_b)
        for (int column = 0; column < slab.columns; column += TILE_COLUMNS) {
            piece.column = slab.column + column;
            piece.columns = (int)min_i64(TILE_COLUMNS, slab.columns - column);
            pack_transposed_panel(scratch->panels + column * slab.depth, values_of_b(op, piece, scratch));
        }
    else
        for (int first = 0; first < slab.depth; first += RUN) {
            piece.start = slab.start + first;
            piece.depth = (int)min_i64(RUN, slab.depth - first);
            pack_panel_rows(scratch->panels, slab.depth, first, values_of_b(op, piece, scratch));
        }
}

// Packs the band's rows if no slab has yet, and gives its share of the product. `row` counts from its block's first.
static Product prepare_band(const Blocking *blocking, Slab band, int row, MatmulScratch *scratch) {
    const Matmul *op = blocking->op;
    Region a = region_of_a(op, band);
    if (blocking->order != ORDER_ROWS) {
        float *strips = scratch->strips + row * packed_depth(band.depth);
        if (band.passed == 0)
            (op->transpose_a ? pack_transposed_strips : pack_strips)(strips, a);
        a = (Region){.first = strips, .stride = packed_depth(band.depth)};
    }
    bool adds = op->accumulate || band.start > 0;
    float *out = (float *)op->out + band.row * op->out_stride + band.column;
    return (Product){.out = out,
                     .out_stride = op->out_stride,
                     .addend = adds       ? out
                               : op->bias ? (const float *)op->bias + band.column
                                          : NULL,
                     .addend_stride = adds ? op->out_stride : 0,
                     .a = a.first,
                     .a_row_stride = a.stride,
                     .b = scratch->panels,
                     .rows = band.rows,
                     .columns = band.columns,
                     .depth = band.depth,
                     .alpha = op->alpha};
}

static void multiply_band(const Product *band, OperandOrder order, Upcoming *upcoming) {
    enum { MOST_FETCHES = SLAB_COLUMNS / TILE_COLUMNS * SLAB_DEPTH / FETCH_STEPS };
    const float *list[MOST_FETCHES + (SLAB_DEPTH + SLAB_COLUMNS) / LINE + LINE];
    const float **limit = list + divide_up(band->columns, TILE_COLUMNS) * (band->depth / FETCH_STEPS);
    for (int row = 0; row < band->rows; row += TILE_ROWS) {
        Product strip = strip_of(band, row);
        multiply_by_panels(&strip, order, list_upcoming(list, limit, upcoming));
    }
}

// The next slab is fetched as late as there is time for, lest it be pushed out of the cache again. Packed rows are one
// stream, which the processor fetches by itself.
static void multiply_slab(const Blocking *blocking, Slab slab, Slab next, MatmulScratch *scratch) {
    enum { FETCHING_BANDS = LANES > 8 ? 3 : 2 };
    const Matmul *op = blocking->op;
    pack_b(op, slab, scratch);
    int fetching_from = (int)max_i64(0, slab.rows / BAND_ROWS - FETCHING_BANDS) * BAND_ROWS;
    Slab below_first_strip = slab;
    below_first_strip.row += TILE_ROWS;
    below_first_strip.rows -= TILE_ROWS;
    Upcoming upcoming = {.out = {region_of_out(op, below_first_strip), TILE_ROWS}};
    for (int row = 0; row < slab.rows; row += BAND_ROWS) {
        Slab next_band = row + BAND_ROWS < slab.rows ? band_of(slab, row + BAND_ROWS) : band_of(next, 0);
        bool is_packed = blocking->order != ORDER_ROWS && next_band.passed > 0;
        upcoming.a = is_packed ? (Lines){0} : lines_of(region_of_a(op, next_band), BAND_STRIPS);
        if (row == fetching_from)
            upcoming.b = lines_of(region_of_b(op, next), divide_up(slab.rows - row, TILE_ROWS));
        Product band = prepare_band(blocking, band_of(slab, row), row, scratch);
        multiply_band(&band, blocking->order, &upcoming);
    }
}

static void multiply_blocks(const void *context, Span span) {
    const Blocking *blocking = context;
    for (int64_t block = span.first; block < span.end; block++)
        for (Slab slab = slab_at(blocking, block, 0, 0), next; slab.block == block; slab = next) {
            next = slab_after(blocking, slab);
            multiply_slab(blocking, slab, next, span.scratch);
            pulse_advance();
        }
}

// Rows that few tiles use are not worth packing.
static OperandOrder choose_order(const Matmul *op, int block_columns) {
    enum { FEW_TILES = 12 };
    if (op->transpose_a)
        return ORDER_TRANSPOSED_GROUPS;
    return block_columns > FEW_TILES * TILE_COLUMNS ? ORDER_GROUPS : ORDER_ROWS;
}

// The blocks with which the last thread finishes soonest. Packing an element of either operand costs about as much as
// PACKING multiply-adds with it.
static Blocking choose_blocking(const Matmul *op, int threads) {
    enum { PACKING = LANES };
    Blocking best = {0}, tried = {.op = op, .threads = threads};
    tried.depth = (int)round_up(divide_up(op->k, divide_up(op->k, SLAB_DEPTH)), LINE);
    int64_t least = INT64_MAX, fewest_down = divide_up(op->m, BLOCK_ROWS);
    for (int64_t down = fewest_down; down < fewest_down + threads; down++) {
        int64_t in_whole_rounds = round_up(down * divide_up(op->n, BLOCK_COLUMNS), threads);
        tried.rows = (int)round_up(divide_up(op->m, down), TILE_ROWS);
        tried.columns = (int)round_up(divide_up(op->n, in_whole_rounds / down), TILE_COLUMNS);
        tried.across = divide_up(op->n, tried.columns);
        tried.blocks = divide_up(op->m, tried.rows) * tried.across;
        int64_t time = divide_up(tried.blocks, threads) * (tried.rows + PACKING) * (tried.columns + PACKING);
        if (time < least) {
            least = time;
            best = tried;
        }
    }
    best.order = choose_order(op, best.columns);
    return best;
}

static void matmul(Backend *backend, const Matmul *op) {
    int64_t worthwhile_threads = divide_up((int64_t)op->m * op->n * op->k, 1 << 19);
    Blocking blocking = choose_blocking(op, (int)min_i64(cpu_of(backend)->threads, worthwhile_threads));
    cpu_run(backend, multiply_blocks, &blocking, blocking.blocks,
            blocking.rows * min_i64(blocking.columns, op->n) * divide_up(op->k, 4));
}
