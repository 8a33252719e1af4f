// Small matrix products held in registers, and the copies that lay their operands out.
#pragma once

#include <stdbool.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cpu/kernels/vector.h"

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

// What the compiler is told about a tile, so that its loops unroll and its sums stay in registers.
typedef struct {
    int height, vectors; // enough to cover the tile
    bool dense;          // `a` is stored by rows, and `b` is one whole panel
} Form;

typedef struct {
    const float *a[TILE_ROWS], *b;
    int64_t at, a_step, b_step;
} TileCursor;

INLINE void add_step(Vector sums[TILE_ROWS][TILE_VECTORS], TileCursor *cursor, Form form) {
    Vector columns[TILE_VECTORS];
    UNROLLED for (int v = 0; v < form.vectors; v++) {
        columns[v] = load(cursor->b + v * LANES);
    }
    UNROLLED for (int row = 0; row < form.height; row++) {
        Vector factor = splat(cursor->a[row][cursor->at]);
        UNROLLED for (int v = 0; v < form.vectors; v++) {
            sums[row][v] = add_product(sums[row][v], factor, columns[v]);
        }
    }
    cursor->at += cursor->a_step;
    cursor->b += cursor->b_step;
}

INLINE void store_sums(Product to, Vector sums[TILE_ROWS][TILE_VECTORS], Form form) {
    UNROLLED for (int row = 0; row < form.height; row++) {
        UNROLLED for (int v = 0; v < form.vectors; v++) {
            if (row >= to.rows)
                return;
            int count = v < form.vectors - 1 ? LANES : to.columns - v * LANES;
            Vector addend = to.addend ? load_some(to.addend + row * to.addend_stride + v * LANES, count) : splat(0);
            store_some(to.out + row * to.out_stride + v * LANES, multiply_add(sums[row][v], splat(to.alpha), addend),
                       count);
        }
    }
}

INLINE void multiply_in_registers(const Product *tile, Fetches fetches, Form form) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    TileCursor cursor = {.b = tile->b,
                         .a_step = form.dense ? 1 : tile->a_depth_stride,
                         .b_step = form.dense ? TILE_COLUMNS : tile->b_stride};
    UNROLLED for (int row = 0; row < form.height; row++) {
        cursor.a[row] = tile->a + min_i64(row, tile->rows - 1) * tile->a_row_stride;
        UNROLLED for (int v = 0; v < form.vectors; v++) {
            sums[row][v] = splat(0);
        }
    }
    for (int64_t end = form.dense ? tile->depth - tile->depth % FETCH_STEPS : 0; cursor.at != end;) {
        fetch(*fetches.next);
        fetches.next += fetches.next != fetches.last;
        _Static_assert(FETCH_STEPS == 4, "written out, since GCC does not unroll a loop here");
        add_step(sums, &cursor, form);
        add_step(sums, &cursor, form);
        add_step(sums, &cursor, form);
        add_step(sums, &cursor, form);
    }
    while (cursor.at != tile->depth * cursor.a_step)
        add_step(sums, &cursor, form);
    store_sums(*tile, sums, form);
}

// A function of its own, so that it has all the registers.
__attribute__((noinline)) static void multiply_dense_tile(const Product *tile, Fetches fetches) {
    multiply_in_registers(tile, fetches, (Form){TILE_ROWS, TILE_VECTORS, true});
}

static void multiply_other_tile(const Product *tile) {
    if (tile->columns <= LANES)
        multiply_in_registers(tile, (Fetches){0}, (Form){TILE_ROWS, 1, false});
    else if (TILE_VECTORS > 2 && tile->columns <= 2 * LANES)
        multiply_in_registers(tile, (Fetches){0}, (Form){TILE_ROWS, 2, false});
    else if (TILE_VECTORS > 3 && tile->columns <= 3 * LANES)
        multiply_in_registers(tile, (Fetches){0}, (Form){TILE_ROWS, TILE_VECTORS - 1, false});
    else if (tile->rows <= 4)
        multiply_in_registers(tile, (Fetches){0}, (Form){4, TILE_VECTORS, false});
    else
        multiply_in_registers(tile, (Fetches){0}, (Form){TILE_ROWS, TILE_VECTORS, false});
}

// At most TILE_ROWS by TILE_COLUMNS. Only a whole, dense tile fetches.
INLINE void multiply_tile(const Product *tile, Fetches fetches) {
    if (tile->rows > 4 && tile->columns > TILE_COLUMNS - LANES && tile->a_depth_stride == 1 &&
        tile->b_stride == TILE_COLUMNS)
        multiply_dense_tile(tile, fetches);
    else
        multiply_other_tile(tile);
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
