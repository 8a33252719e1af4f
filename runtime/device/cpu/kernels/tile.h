// Small matrix products held in registers, and the copies that lay their operands out.
#pragma once

#include <stdbool.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cpu/kernels/fetch_list.h"

// A tile's sums fill three quarters of the registers. One with fewer rows than a short tile would only wait for them.
enum { TILE_ROWS = 6, SHORT_TILE_ROWS = 4, TILE_VECTORS = REGISTERS / 8, TILE_COLUMNS = TILE_VECTORS * LANES };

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

// How the operands lie. In all but the first way, `b` is packed into panels of [depth, TILE_COLUMNS], of which the last
// may be narrower by whole vectors. Groups make `a` one stream too. Each keeps the order that its values were stored
// in, so packing them only copies.
typedef enum {
    ORDER_STRIDED,
    ORDER_ROWS,              // `a` has a row stride, and 1 for that in depth
    ORDER_GROUPS,            // `a` is [groups, TILE_ROWS, GROUP_STEPS]
    ORDER_TRANSPOSED_GROUPS, // `a` is [groups, GROUP_STEPS, TILE_ROWS]
} OperandOrder;
enum { GROUP_STEPS = 8, GROUP_FLOATS = TILE_ROWS * GROUP_STEPS };
// Tiles over panels ask for a cache line every so many steps of depth.
enum { FETCH_STEPS = LANES > 8 ? 4 : 8 };

// What the compiler is told about a tile, so that its loops unroll and its sums stay in registers.
typedef struct {
    int height, vectors; // enough to cover the tile
    OperandOrder order;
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

// Only groups hold rows past the last, so elsewhere that one is repeated.
INLINE const float *row_of_a(const Product *strip, int row, OperandOrder order) {
    return strip->a + (order == ORDER_GROUPS              ? row * GROUP_STEPS
                       : order == ORDER_TRANSPOSED_GROUPS ? row
                                                          : min_i64(row, strip->rows - 1) * strip->a_row_stride);
}

INLINE void add_steps(Vector sums[TILE_ROWS][TILE_VECTORS], const Product *strip, int column, Form form,
                      Fetches *fetches) {
    TileCursor cursor = {.b = strip->b + column * strip->depth,
                         .a_step = form.order == ORDER_TRANSPOSED_GROUPS ? TILE_ROWS : 1,
                         .b_step = form.vectors * LANES};
    if (form.order == ORDER_STRIDED)
        cursor = (TileCursor){.b = strip->b + column, .a_step = strip->a_depth_stride, .b_step = strip->b_stride};
    UNROLLED for (int row = 0; row < form.height; row++) {
        cursor.a[row] = row_of_a(strip, row, form.order);
    }
    int groups = form.order == ORDER_STRIDED ? 0 : strip->depth / GROUP_STEPS;
    for (int left = groups; left > 0; left--) {
        UNROLLED for (int step = 0; step < GROUP_STEPS; step++) {
            if (step % FETCH_STEPS == 0)
                fetch_next(fetches);
            add_step(sums, &cursor, form);
        }
        if (form.order == ORDER_GROUPS)
            cursor.at += GROUP_FLOATS - GROUP_STEPS;
    }
    for (int64_t end = cursor.at + (strip->depth - groups * GROUP_STEPS) * cursor.a_step; cursor.at != end;)
        add_step(sums, &cursor, form);
}

// Of a tile that is smaller than its form.
__attribute__((noinline)) static void store_edge(const Product *to, int column, Vector sums[TILE_ROWS][TILE_VECTORS]) {
    for (int row = 0; row < to->rows; row++)
        for (int v = 0, at = column; v < TILE_VECTORS && at < to->columns; v++, at += LANES) {
            int count = to->columns - at;
            Vector addend = to->addend ? load_some(to->addend + row * to->addend_stride + at, count) : splat(0);
            store_some(to->out + row * to->out_stride + at, multiply_add(sums[row][v], splat(to->alpha), addend),
                       count);
        }
}

// The tile that begins at `column`.
INLINE void store_sums(const Product *to, int column, Vector sums[TILE_ROWS][TILE_VECTORS], Form form) {
    if (to->rows < form.height || to->columns - column < form.vectors * LANES) {
        Vector copy[TILE_ROWS][TILE_VECTORS]; // so that the sums themselves need no address
        UNROLLED for (int row = 0; row < form.height; row++) {
            UNROLLED for (int v = 0; v < form.vectors; v++) {
                copy[row][v] = sums[row][v];
            }
        }
        store_edge(to, column, copy);
        return;
    }
    static const float zeros[TILE_COLUMNS];
    const float *addend = to->addend ? to->addend + column : zeros;
    int64_t addend_stride = to->addend ? to->addend_stride : 0, out_stride = to->out_stride;
    float *out = to->out + column;
    Vector alpha = splat(to->alpha);
    UNROLLED for (int row = 0; row < form.height; row++, out += out_stride, addend += addend_stride) {
        UNROLLED for (int v = 0; v < form.vectors; v++) {
            store(out + v * LANES, multiply_add(sums[row][v], alpha, load(addend + v * LANES)));
        }
    }
}

// The tiles from column `first` up to `end`, which are all of one form.
INLINE void multiply_in_registers(const Product *strip, int first, int end, Form form, Fetches *fetches) {
    for (int column = first; column < end; column += TILE_COLUMNS) {
        Vector sums[TILE_ROWS][TILE_VECTORS];
        UNROLLED for (int row = 0; row < form.height; row++) {
            UNROLLED for (int v = 0; v < form.vectors; v++) {
                sums[row][v] = splat(0);
            }
        }
        add_steps(sums, strip, column, form, fetches);
        store_sums(strip, column, sums, form);
    }
}

INLINE void multiply_in_forms(const Product *strip, OperandOrder order, Fetches fetches) {
    int vectors = (strip->columns + LANES - 1) / LANES, whole = vectors / TILE_VECTORS * TILE_COLUMNS;
    if (strip->rows <= SHORT_TILE_ROWS)
        multiply_in_registers(strip, 0, whole, (Form){SHORT_TILE_ROWS, TILE_VECTORS, order}, &fetches);
    else
        multiply_in_registers(strip, 0, whole, (Form){TILE_ROWS, TILE_VECTORS, order}, &fetches);
    UNROLLED for (int rest = 1; rest < TILE_VECTORS; rest++) {
        if (vectors % TILE_VECTORS == rest)
            multiply_in_registers(strip, whole, whole + 1, (Form){TILE_ROWS, rest, order}, &fetches);
    }
}

// These two take at most TILE_ROWS rows. Each is a function of its own, to have all the registers.
__attribute__((noinline)) static void multiply_strided(const Product *strip) {
    multiply_in_forms(strip, ORDER_STRIDED, (Fetches){0});
}

__attribute__((noinline)) static void multiply_by_panels(const Product *strip, OperandOrder order, Fetches fetches) {
    if (order == ORDER_ROWS)
        multiply_in_forms(strip, ORDER_ROWS, fetches);
    else if (order == ORDER_GROUPS)
        multiply_in_forms(strip, ORDER_GROUPS, fetches);
    else
        multiply_in_forms(strip, ORDER_TRANSPOSED_GROUPS, fetches);
}

// The rows from `row` on that one tile covers.
INLINE Product strip_of(const Product *product, int row) {
    Product strip = *product;
    strip.rows = (int)min_i64(TILE_ROWS, product->rows - row);
    strip.a += row * product->a_row_stride;
    strip.out += row * product->out_stride;
    strip.addend = product->addend ? product->addend + row * product->addend_stride : NULL;
    return strip;
}

// Any size, for operands that are already in the nearest caches.
static void multiply_cached(const Product *product) {
    for (int row = 0; row < product->rows; row += TILE_ROWS) {
        Product strip = strip_of(product, row);
        multiply_strided(&strip);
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
            if (row + LANES <= rows && column + LANES <= columns) {
                load_transposed(square, from + row * from_stride + column, from_stride);
                UNROLLED for (int i = 0; i < LANES; i++) {
                    store(to + (column + i) * to_stride + row, square[i]);
                }
                continue;
            }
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
