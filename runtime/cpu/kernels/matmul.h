// Large matrix products. A thread takes a block of the output and packs slabs of `b` into its own cache.
#pragma once

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/kernels/tile.h"

enum { SLAB_DEPTH = 384, SLAB_COLUMNS = 6 * TILE_COLUMNS, BLOCK_ROWS = 128 * TILE_ROWS };

typedef struct {
    float b[SLAB_DEPTH * SLAB_COLUMNS];
    float a[SLAB_DEPTH * BLOCK_ROWS + LANES];
} MatmulScratch;
_Static_assert(sizeof(MatmulScratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds the packed operands");

typedef struct {
    const Matmul *op;
    int rows, columns, depth; // of a block, and of a slab
} Blocking;

typedef struct {
    int64_t row, column, start;
    int rows, columns, depth;
} Slab;

static void pack_b(float *to, const Matmul *op, Slab slab) {
    const float *b = op->b;
    for (int i = 0; i < slab.columns; i += TILE_COLUMNS) {
        int columns = (int)min_i64(TILE_COLUMNS, slab.columns - i);
        if (op->transpose_b)
            transpose_padded(to + i * slab.depth, TILE_COLUMNS, b + (slab.column + i) * op->b_stride + slab.start,
                             op->b_stride, columns, slab.depth);
        else
            copy_padded(to + i * slab.depth, TILE_COLUMNS, b + slab.start * op->b_stride + slab.column + i,
                        op->b_stride, slab.depth, columns);
    }
}

static void pack_a(float *to, const Matmul *op, Slab slab) {
    for (int step = 0; step < slab.depth; step++) {
        const float *from = (const float *)op->a + (slab.start + step) * op->a_stride + slab.row;
        for (int row = 0; row < slab.rows; row += TILE_ROWS)
            for (int i = 0; i < TILE_ROWS && row + i < slab.rows; i++)
                to[row * slab.depth + step * TILE_ROWS + i] = from[row + i];
    }
}

static void multiply_slab(const Matmul *op, Slab slab, MatmulScratch *scratch) {
    pack_b(scratch->b, op, slab);
    if (op->transpose_a)
        pack_a(scratch->a, op, slab);
    bool adds = op->accumulate || slab.start > 0;
    Product tile = {.out_stride = op->out_stride,
                    .addend_stride = adds ? op->out_stride : 0,
                    .a_row_stride = op->transpose_a ? 1 : op->a_stride,
                    .a_depth_stride = op->transpose_a ? TILE_ROWS : 1,
                    .b_stride = TILE_COLUMNS,
                    .depth = slab.depth,
                    .alpha = op->alpha};
    for (int row = 0; row < slab.rows; row += TILE_ROWS) {
        tile.rows = (int)min_i64(TILE_ROWS, slab.rows - row);
        tile.a = op->transpose_a ? scratch->a + row * slab.depth
                                 : (const float *)op->a + (slab.row + row) * op->a_stride + slab.start;
        for (int column = 0; column < slab.columns; column += TILE_COLUMNS) {
            tile.columns = (int)min_i64(TILE_COLUMNS, slab.columns - column);
            tile.b = scratch->b + column * slab.depth;
            tile.out = (float *)op->out + (slab.row + row) * op->out_stride + slab.column + column;
            tile.addend = adds ? tile.out : op->bias ? (const float *)op->bias + slab.column + column : NULL;
            multiply_tile(&tile);
        }
    }
}

static void multiply_blocks(const void *context, Span span) {
    const Blocking *blocking = context;
    const Matmul *op = blocking->op;
    int64_t across = divide_up(op->n, blocking->columns);
    for (int64_t block = span.first; block < span.end; block++) {
        Slab slab = {.row = block / across * blocking->rows, .column = block % across * blocking->columns};
        slab.rows = (int)min_i64(blocking->rows, op->m - slab.row);
        slab.columns = (int)min_i64(blocking->columns, op->n - slab.column);
        for (; slab.start < op->k; slab.start += blocking->depth) {
            slab.depth = (int)min_i64(blocking->depth, op->k - slab.start);
            multiply_slab(op, slab, span.scratch);
        }
    }
}

static int even_piece(int size, int most, int multiple) {
    return (int)round_up(divide_up(size, divide_up(size, most)), multiple);
}

static void matmul(Backend *backend, const Matmul *op) {
    if (op->m == 0 || op->n == 0)
        return;
    Blocking blocking = {op, even_piece(op->m, BLOCK_ROWS, TILE_ROWS), even_piece(op->n, SLAB_COLUMNS, TILE_COLUMNS),
                         even_piece(op->k, SLAB_DEPTH, LANES)};
    cpu_run(backend, multiply_blocks, &blocking, divide_up(op->m, blocking.rows) * divide_up(op->n, blocking.columns),
            (int64_t)blocking.rows * blocking.columns * divide_up(op->k, 16));
}
