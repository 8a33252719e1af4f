// Algebra on matrices that fit in the nearest caches, some of them triangular.
#pragma once

#include "runtime/device/cpu/kernels/tile.h"

// Only the first factor of a product may be `flipped`. The second has rows that are padded to whole vectors.
typedef struct {
    float *at;
    int rows, columns;
    int64_t row_stride, column_stride;
} SmallMatrix;

static SmallMatrix small_matrix(float *at, int rows, int columns, int64_t stride) {
    return (SmallMatrix){at, rows, columns, stride, 1};
}

static SmallMatrix flipped(SmallMatrix matrix) {
    return (SmallMatrix){matrix.at, matrix.columns, matrix.rows, matrix.column_stride, matrix.row_stride};
}

INLINE float *matrix_row(SmallMatrix matrix, int row) {
    return matrix.at + row * matrix.row_stride;
}

static SmallMatrix row_range(SmallMatrix matrix, int first, int end) {
    matrix.at = matrix_row(matrix, first);
    matrix.rows = end - first;
    return matrix;
}

static SmallMatrix column_range(SmallMatrix matrix, int first, int end) {
    return flipped(row_range(flipped(matrix), first, end));
}

// Rows

INLINE void scale_floats(float *to, const float *from, float factor, int count) {
    for (int i = 0; i < count; i += LANES)
        store_some(to + i, load_some(from + i, count - i) * factor, count - i);
}

INLINE void add_scaled_floats(float *to, const float *from, float factor, int count) {
    for (int i = 0; i < count; i += LANES)
        store_some(to + i, multiply_add(load_some(from + i, count - i), splat(factor), load_some(to + i, count - i)),
                   count - i);
}

INLINE float dot_floats(const float *a, const float *b, int count) {
    Vector sum = splat(0);
    for (int i = 0; i < count; i += LANES)
        sum = multiply_add(load_some(a + i, count - i), load_some(b + i, count - i), sum);
    return sum_lanes(sum);
}

static void scale_matrix(SmallMatrix to, SmallMatrix from, float factor) {
    for (int row = 0; row < to.rows; row++)
        scale_floats(matrix_row(to, row), matrix_row(from, row), factor, to.columns);
}

static void scale_each_row(SmallMatrix to, SmallMatrix from, const float *factors) {
    for (int row = 0; row < to.rows; row++)
        scale_floats(matrix_row(to, row), matrix_row(from, row), factors[row], to.columns);
}

static void transpose_matrix(SmallMatrix to, SmallMatrix from) {
    transpose_padded(to.at, to.row_stride, from.at, from.row_stride, from.rows, from.columns);
}

// Products

// out = (accumulate ? out : 0) + alpha * a * b
static void multiply_small(SmallMatrix out, bool accumulate, float alpha, SmallMatrix a, SmallMatrix b) {
    multiply_cached(&(Product){.out = out.at,
                               .out_stride = out.row_stride,
                               .addend = accumulate ? out.at : NULL,
                               .addend_stride = out.row_stride,
                               .a = a.at,
                               .a_row_stride = a.row_stride,
                               .a_depth_stride = a.column_stride,
                               .b = b.at,
                               .b_stride = b.row_stride,
                               .rows = out.rows,
                               .columns = out.columns,
                               .depth = a.columns,
                               .alpha = alpha});
}

// Triangles are worked through in bands of a tile's rows.
static int band_end(SmallMatrix matrix, int first) {
    return (int)min_i64(first + TILE_ROWS, matrix.rows);
}

// out = a * b on and below the diagonal. Anything may be left above it.
static void multiply_into_lower(SmallMatrix out, SmallMatrix a, SmallMatrix b) {
    for (int first = 0, end; first < out.rows; first = end) {
        end = band_end(out, first);
        multiply_small(column_range(row_range(out, first, end), 0, end), false, 1, row_range(a, first, end), b);
    }
}

// Where a square matrix may be other than zero.
typedef enum { LOWER_TRIANGLE, UPPER_TRIANGLE } Triangle;

static void multiply_triangle(SmallMatrix out, bool accumulate, Triangle triangle, SmallMatrix a, SmallMatrix b) {
    for (int first = 0, end; first < out.rows; first = end) {
        end = band_end(out, first);
        int from = triangle == LOWER_TRIANGLE ? 0 : first, to = triangle == LOWER_TRIANGLE ? end : a.columns;
        multiply_small(row_range(out, first, end), accumulate, 1, column_range(row_range(a, first, end), from, to),
                       row_range(b, from, to));
    }
}

// x = inverse(I + a) * x, reading `a` only below its diagonal.
static void solve_lower(SmallMatrix x, SmallMatrix a) {
    for (int first = 0, end; first < x.rows; first = end) {
        end = band_end(x, first);
        multiply_small(row_range(x, first, end), true, -1, column_range(row_range(a, first, end), 0, first), x);
        for (int row = first; row < end; row++)
            for (int solved = first; solved < row; solved++)
                add_scaled_floats(matrix_row(x, row), matrix_row(x, solved),
                                  -matrix_row(a, row)[solved * a.column_stride], x.columns);
    }
}

static SmallMatrix upside_down(SmallMatrix matrix) {
    matrix.at = matrix_row(matrix, matrix.rows - 1);
    matrix.row_stride = -matrix.row_stride;
    return matrix;
}

// x = inverse(I + a') * x, which is the same problem with every order reversed.
static void solve_lower_transposed(SmallMatrix x, SmallMatrix a) {
    solve_lower(upside_down(x), upside_down(flipped(upside_down(a))));
}
