// Large matrix products.
//
// A thread takes a block of the output and works through its depth in slabs. A slab of `b` is packed once and stays
// in the second-level cache while the rows of `a` pass by in bands. Meanwhile the tiles fetch the next slab and the
// next band, so that reading memory overlaps with arithmetic. Only the cuts in depth affect rounding, and they
// depend on `k` alone.
#pragma once

#include "runtime/common/base/pulse.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/expand.h"
#include "runtime/device/cpu/kernels/tile.h"

// A slab fits well within the second-level cache that usually comes with vectors of this width.
enum { SLAB_DEPTH = 384, SLAB_COLUMNS = LANES > 8 ? 256 : 192, BAND_ROWS = 8 * TILE_ROWS, BLOCK_ROWS = 24 * BAND_ROWS };

typedef struct {
    float b[SLAB_DEPTH * SLAB_COLUMNS];
    float a[BAND_ROWS * (SLAB_DEPTH + LINE)];  // the extra line keeps rows out of each other's cache sets
    float expanded[SLAB_DEPTH * TILE_COLUMNS]; // of a packed `b`, on its way into a panel
} MatmulScratch;
_Static_assert(sizeof(MatmulScratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds the packed operands");

typedef struct {
    const Matmul *op;
    int rows, columns, depth; // of a block, and of a slab
    int threads;
    int64_t across, blocks;
} Blocking;

// Part of the product. It is empty beyond the last block.
typedef struct {
    int64_t row, column, start;
    int rows, columns, depth;
} Slab;

// Part of a stored matrix.
typedef struct {
    const float *first;
    int64_t stride;
    int rows, columns;
} Region;

static Slab slab_at(const Blocking *blocking, int64_t block, int64_t start) {
    const Matmul *op = blocking->op;
    if (block >= blocking->blocks)
        return (Slab){0};
    Slab slab = {.row = block / blocking->across * blocking->rows,
                 .column = block % blocking->across * blocking->columns,
                 .start = start};
    slab.rows = (int)min_i64(blocking->rows, op->m - slab.row);
    slab.columns = (int)min_i64(blocking->columns, op->n - slab.column);
    slab.depth = (int)min_i64(blocking->depth, op->k - start);
    return slab;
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

// The memory that holds the slab, for fetching. Of a packed matrix it is near enough: no address need be valid.
static Region region_of_b(const Matmul *op, Slab slab) {
    Rectangle area = area_of_b(op, slab);
    if (!op->packed_b)
        return (Region){(const float *)op->b + area.row * op->b_stride + area.column, op->b_stride, area.rows,
                        area.columns};
    const PackedPart *part = packed_part(op->packed_b, &area.row);
    bool is_nf4 = storage_is_nf4(part->storage);
    const float *b = is_nf4 ? (const float *)packed_nf4(op->packed_b, part).codes : part->data;
    int per_float = is_nf4 ? 8 : (int)(sizeof *b / dtype_size((DType)part->storage));
    return (Region){b + (area.row * op->b_stride + area.column) / per_float, op->b_stride / per_float, area.rows,
                    (int)divide_up(area.columns, per_float)};
}

static Region values_of_b(const Matmul *op, Slab piece, MatmulScratch *scratch) {
    if (!op->packed_b)
        return region_of_b(op, piece);
    Rectangle area = area_of_b(op, piece);
    packed_read(op->packed_b, area, expand_nf4, scratch->expanded);
    return (Region){scratch->expanded, area.columns, area.rows, area.columns};
}

// Deals out the rows of a region to a number of tiles, for them to fetch.
typedef struct {
    Region rest;
    int share;
} Lines;

static Lines lines_of(Region region, int64_t tiles) {
    return (Lines){region, (int)divide_up(region.rows, tiles)};
}

// Appends the addresses of cache lines until the list reaches `limit`. The last row may run past that.
INLINE const float **list_lines(const float **to, const float **limit, Lines *lines) {
    typedef uintptr_t Addresses __attribute__((vector_size(LANES * 4), aligned(8), may_alias));
    enum { WIDTH = sizeof(Addresses) / sizeof(uintptr_t) };
    static const uintptr_t offsets[] = {0, 64, 128, 192, 256, 320, 384, 448};
    Region *rest = &lines->rest;
    int count = (rest->columns + LINE - 1) / LINE;
    for (int row = 0; row < lines->share && rest->rows > 0 && to < limit; row++) {
        for (int i = 0; i < count; i += WIDTH)
            *(Addresses *)(to + i) = *(const Addresses *)offsets + (uintptr_t)(rest->first + i * LINE);
        to += count;
        rest->first += rest->stride;
        rest->rows--;
    }
    return to;
}

// In order of urgency: the tile's own output, the next band, the next slab. A shallow tile is over too soon to gain.
INLINE void multiply_and_fetch(const Product *tile, Lines *next_a, Lines *next_b) {
    const float *list[SLAB_DEPTH / FETCH_STEPS + (SLAB_DEPTH + SLAB_COLUMNS) / LINE], **end = list;
    const float **limit = list + tile->depth / FETCH_STEPS;
    list[0] = tile->out;
    if (tile->depth > 64) {
        end = list_lines(end, limit, &(Lines){{tile->out, tile->out_stride, tile->rows, tile->columns}, TILE_ROWS});
        end = list_lines(end, limit, next_a);
        end = list_lines(end, limit, next_b);
    }
    multiply_tile(tile, (Fetches){list, end > list ? end - 1 : list});
}

static int64_t panel_width(Slab slab, int column) {
    return min_i64(TILE_COLUMNS, round_up(slab.columns - column, LANES));
}

// Into panels of [depth, panel width].
static void pack_b(MatmulScratch *scratch, const Matmul *op, Slab slab) {
    int run = op->transpose_b ? slab.depth : 8; // rows of `b` to finish together, to read memory in order
    for (int first = 0; first < slab.depth; first += run)
        for (int column = 0; column < slab.columns; column += TILE_COLUMNS) {
            Slab piece = {.column = slab.column + column,
                          .start = slab.start + first,
                          .columns = (int)min_i64(TILE_COLUMNS, slab.columns - column),
                          .depth = (int)min_i64(run, slab.depth - first)};
            Region b = values_of_b(op, piece, scratch);
            int64_t width = panel_width(slab, column);
            float *panel = scratch->b + column * slab.depth + first * width;
            if (op->transpose_b)
                transpose_padded(panel, width, b.first, b.stride, b.rows, b.columns);
            else
                copy_padded(panel, width, b.first, b.stride, b.rows, b.columns);
        }
}

static int64_t tile_count(Slab slab) {
    return divide_up(slab.rows, TILE_ROWS) * divide_up(slab.columns, TILE_COLUMNS);
}

static void multiply_band(const Matmul *op, Slab band, MatmulScratch *scratch, Lines *next_a, Lines *next_b) {
    Region a = region_of_a(op, band);
    if (op->transpose_a) {
        transpose_padded(scratch->a, SLAB_DEPTH + LINE, a.first, a.stride, a.rows, a.columns);
        a = (Region){.first = scratch->a, .stride = SLAB_DEPTH + LINE};
    }
    bool adds = op->accumulate || band.start > 0;
    Product tile = {.out_stride = op->out_stride,
                    .addend_stride = adds ? op->out_stride : 0,
                    .a_row_stride = a.stride,
                    .a_depth_stride = 1,
                    .depth = band.depth,
                    .alpha = op->alpha};
    for (int row = 0; row < band.rows; row += TILE_ROWS) {
        tile.rows = (int)min_i64(TILE_ROWS, band.rows - row);
        tile.a = a.first + row * a.stride;
        for (int column = 0; column < band.columns; column += TILE_COLUMNS) {
            tile.columns = (int)min_i64(TILE_COLUMNS, band.columns - column);
            tile.b = scratch->b + column * band.depth;
            tile.b_stride = panel_width(band, column);
            tile.out = (float *)op->out + (band.row + row) * op->out_stride + band.column + column;
            tile.addend = adds ? tile.out : op->bias ? (const float *)op->bias + band.column + column : NULL;
            multiply_and_fetch(&tile, next_a, next_b);
        }
    }
}

// The next slab is fetched as late as there is time for, lest it be pushed out of the cache again.
static void multiply_slab(const Matmul *op, Slab slab, Slab next, MatmulScratch *scratch) {
    enum { LINES_PER_TILE = 32 };
    pack_b(scratch, op, slab);
    int64_t tiles_left = tile_count(slab), fetching_tiles = 1 + next.depth * next.columns / (LINE * LINES_PER_TILE);
    Lines next_b = lines_of(region_of_b(op, next), min_i64(fetching_tiles, tiles_left));
    for (int row = 0; row < slab.rows; row += BAND_ROWS) {
        Slab band = band_of(slab, row);
        Slab next_band = row + BAND_ROWS < slab.rows ? band_of(slab, row + BAND_ROWS) : band_of(next, 0);
        Lines next_a = lines_of(region_of_a(op, next_band), tile_count(band)), nothing = {0};
        tiles_left -= tile_count(band);
        multiply_band(op, band, scratch, &next_a, tiles_left < fetching_tiles ? &next_b : &nothing);
    }
}

// Threads that keep pace take blocks in turn, which is the guess for what to fetch at a block's end.
static void multiply_blocks(const void *context, Span span) {
    const Blocking *blocking = context;
    for (int64_t block = span.first; block < span.end; block++)
        for (int64_t start = 0; start < blocking->op->k; start += blocking->depth) {
            Slab next = start + blocking->depth < blocking->op->k ? slab_at(blocking, block, start + blocking->depth)
                                                                  : slab_at(blocking, block + blocking->threads, 0);
            multiply_slab(blocking->op, slab_at(blocking, block, start), next, span.scratch);
            pulse_advance();
        }
}

// The blocks with which the last thread finishes soonest. Handling an element of `b` costs about as much as
// PACKING rows of arithmetic on it, and one of `a` as much as STREAMING columns.
static Blocking choose_blocking(const Matmul *op, int threads) {
    enum { PACKING = 24, STREAMING = 16 };
    Blocking best = {0}, tried = {.op = op, .threads = threads};
    tried.depth = (int)round_up(divide_up(op->k, divide_up(op->k, SLAB_DEPTH)), LINE);
    int64_t least = INT64_MAX, fewest_down = divide_up(op->m, BLOCK_ROWS);
    for (int64_t down = fewest_down; down < fewest_down + threads; down++)
        for (tried.columns = (int)min_i64(SLAB_COLUMNS, round_up(op->n, TILE_COLUMNS)); tried.columns > 0;
             tried.columns -= TILE_COLUMNS) {
            tried.rows = (int)round_up(divide_up(op->m, down), TILE_ROWS);
            tried.across = divide_up(op->n, tried.columns);
            tried.blocks = divide_up(op->m, tried.rows) * tried.across;
            int64_t time = divide_up(tried.blocks, threads) * (tried.rows + PACKING) * (tried.columns + STREAMING);
            if (time < least) {
                least = time;
                best = tried;
            }
        }
    return best;
}

static void matmul(Backend *backend, const Matmul *op) {
    int64_t worthwhile_threads = divide_up((int64_t)op->m * op->n * op->k, 1 << 21);
    Blocking blocking = choose_blocking(op, (int)min_i64(cpu_of(backend)->threads, worthwhile_threads));
    cpu_run(backend, multiply_blocks, &blocking, blocking.blocks,
            blocking.rows * min_i64(blocking.columns, op->n) * divide_up(op->k, 32));
}
