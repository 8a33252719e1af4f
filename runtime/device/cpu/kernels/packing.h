// Packs the operands of a large product into the panels, and the strips of groups, that tile.h describes.
#pragma once

#include "runtime/device/cpu/kernels/tile.h"

// What a row takes of its strip.
static int64_t packed_depth(int depth) {
    return round_up(depth, GROUP_STEPS);
}

// `whole` is a constant. Floats past the first `count` become zero.
INLINE void copy_piece(float *to, const float *from, int count, int whole) {
    if (count < whole)
        for (int i = 0; i < whole; i++)
            to[i] = i < count ? from[i] : 0;
    else if (whole % LANES)
        memcpy(to, from, (size_t)whole * sizeof *to);
    else
        UNROLLED for (int i = 0; i < whole; i += LANES) {
            store(to + i, load(from + i));
        }
}

// From a[rows, depth]. The last strip is filled up with its last row.
static void pack_strips(float *to, Region a) {
    for (int first = 0; first < a.rows; first += TILE_ROWS)
        for (int step = 0; step < a.columns; step += GROUP_STEPS, to += GROUP_FLOATS) {
            UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
                const float *from = a.first + min_i64(first + row, a.rows - 1) * a.stride + step;
                copy_piece(to + row * GROUP_STEPS, from, a.columns - step, GROUP_STEPS);
            }
        }
}

// From a[depth, rows]. The last strip is filled up with zeros, and the last group with its last step.
static void pack_transposed_strips(float *to, Region a) {
    for (int step = 0; step < a.rows; step += GROUP_STEPS, to += GROUP_FLOATS) {
        float *group = to;
        for (int first = 0; first < a.columns; first += TILE_ROWS, group += TILE_ROWS * packed_depth(a.rows)) {
            UNROLLED for (int i = 0; i < GROUP_STEPS; i++) {
                const float *from = a.first + min_i64(step + i, a.rows - 1) * a.stride + first;
                copy_piece(group + i * TILE_ROWS, from, a.columns - first, TILE_ROWS);
            }
        }
    }
}

static int64_t panel_width(int columns_left) {
    return min_i64(TILE_COLUMNS, round_up(columns_left, LANES));
}

// From some rows of b[depth, columns], of which `first` is the first.
static void pack_panel_rows(float *panels, int depth, int first, Region b) {
    for (int column = 0; column < b.columns; column += TILE_COLUMNS) {
        int64_t width = panel_width(b.columns - column);
        float *to = panels + column * depth + first * width;
        if (column + TILE_COLUMNS > b.columns)
            copy_padded(to, width, b.first + column, b.stride, b.rows, b.columns - column);
        else
            for (int row = 0; row < b.rows; row++)
                copy_piece(to + row * TILE_COLUMNS, b.first + row * b.stride + column, TILE_COLUMNS, TILE_COLUMNS);
    }
}

// From b[columns, depth], of at most TILE_COLUMNS.
static void pack_transposed_panel(float *panel, Region b) {
    transpose_padded(panel, panel_width(b.rows), b.first, b.stride, b.rows, b.columns);
}
