// Small matrix products held in registers, and the copies that lay their operands out.
#pragma once

#include <stdbool.h>

#include "runtime/base/arithmetic.h"
#include "runtime/cpu/kernels/vector.h"

// A tile's sums fill three quarters of the registers.
enum { TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8, TILE_COLUMNS = TILE_VECTORS * LANES };

// out[rows, columns] = addend + alpha * a[rows, depth] * b[depth, columns]
// Each element is summed in order of depth, so its bits do not depend on which tile it falls in.
typedef struct {
    float *out;
    const float *addend; // optional; may be `out`
    const float *a;
    const float *b; // rows are padded to whole vectors
    int64_t out_stride, addend_stride, a_row_stride, a_depth_stride, b_stride;
    int rows, columns, depth;
    float alpha;
} Product;

// The cache lines to ask for while a tile is computed, one every FETCH_STEPS of depth. Asking for them all at once
// would hold up the loads that the tile itself needs.
typedef struct {
    const float *const *next, *const *last;
} Fetches;
enum { FETCH_STEPS = 4 };

// `height` and `vectors` are constants that cover the tile, so that these loops unroll and the sums stay in registers.
INLINE void add_step(Vector sums[TILE_ROWS][TILE_VECTORS], const float *a[TILE_ROWS], int64_t at, const float *b,
                     int height, int vectors) {
    Vector columns[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) {
        columns[v] = load(b + v * LANES);
    }
    UNROLLED for (int row = 0; row < height; row++) {
        Vector factor = splat(a[row][at]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = multiply_add(factor, columns[v], sums[row][v]);
        }
    }
}

INLINE void multiply_in_registers(const Product *tile, Fetches fetches, int height, int vectors) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    const float *a[TILE_ROWS], *b = tile->b;
    UNROLLED for (int row = 0; row < height; row++) {
        a[row] = tile->a + min_i64(row, tile->rows - 1) * tile->a_row_stride;
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = splat(0);
        }
    }
    int64_t at = 0, step = tile->a_depth_stride;
    for (int64_t end = tile->depth / FETCH_STEPS * FETCH_STEPS * step; at != end;) {
        fetch(*fetches.next);
        fetches.next += fetches.next != fetches.last;
        UNROLLED for (int i = 0; i < FETCH_STEPS; i++, at += step, b += tile->b_stride) {
            add_step(sums, a, at, b, height, vectors);
        }
    }
    for (; at != tile->depth * step; at += step, b += tile->b_stride)
        add_step(sums, a, at, b, height, vectors);
    const Product to = *tile;
    UNROLLED for (int row = 0; row < height; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            if (row >= to.rows)
                return;
            int count = v < vectors - 1 ? LANES : to.columns - v * LANES;
            Vector addend = to.addend ? load_some(to.addend + row * to.addend_stride + v * LANES, count) : splat(0);
            store_some(to.out + row * to.out_stride + v * LANES, multiply_add(sums[row][v], splat(to.alpha), addend),
                       count);
        }
    }
}

INLINE void multiply_with_height(const Product *tile, Fetches fetches, int height) {
    if (tile->columns > (TILE_VECTORS - 1) * LANES)
        multiply_in_registers(tile, fetches, height, TILE_VECTORS);
    else if (TILE_VECTORS > 3 && tile->columns > 2 * LANES)
        multiply_in_registers(tile, fetches, height, TILE_VECTORS - 1);
    else if (TILE_VECTORS > 2 && tile->columns > LANES)
        multiply_in_registers(tile, fetches, height, 2);
    else
        multiply_in_registers(tile, fetches, height, 1);
}

// At most TILE_ROWS by TILE_COLUMNS.
static void multiply_tile(const Product *tile, Fetches fetches) {
    if (tile->rows > 4)
        multiply_with_height(tile, fetches, TILE_ROWS);
    else
        multiply_with_height(tile, fetches, 4);
}

// Any size, for operands that are already in the nearest caches.
static void multiply_cached(const Product *product) {
    Product tile = *product;
    for (int column = 0; column < product->columns; column += TILE_COLUMNS)
        for (int row = 0; row < product->rows; row += TILE_ROWS) {
            tile.rows = (int)min_i64(TILE_ROWS, product->rows - row);
            tile.columns = (int)min_i64(TILE_COLUMNS, product->columns - column);
            tile.a = product->a + row * product->a_row_stride;
            tile.b = product->b + column;
            tile.out = product->out + row * product->out_stride + column;
            tile.addend = product->addend ? product->addend + row * product->addend_stride + column : NULL;
            multiply_tile(&tile, (Fetches){&product->b, &product->b});
        }
}

// Copies from[rows, columns], and pads each row with zeros to whole vectors.
static void copy_padded(float *to, int64_t to_stride, const float *from, int64_t from_stride, int rows, int columns) {
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < columns; i += LANES)
            store(to + row * to_stride + i, load_some(from + row * from_stride + i, columns - i));
}

// The same, but transposed: writes to[columns, rows].
static void transpose_padded(float *to, int64_t to_stride, const float *from, int64_t from_stride, int rows,
                             int columns) {
    for (int row = 0; row < rows; row += LANES)
        for (int column = 0; column < columns; column += LANES) {
            Vector square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) {
                square[i] =
                    row + i < rows ? load_some(from + (row + i) * from_stride + column, columns - column) : splat(0);
            }
            transpose_square(square);
            UNROLLED for (int i = 0; i < LANES; i++) {
                if (column + i < columns)
                    store(to + (column + i) * to_stride + row, square[i]);
            }
        }
}
