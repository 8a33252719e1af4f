// Products of a few rows, whose time is that of reading `b`. It is read once, in the order in which it is stored, and
// is never packed. What comes next is fetched meanwhile. Rounding depends on `k` alone.
#pragma once

#include "runtime/device/cpu/kernels/matmul.h"

// A thread takes a strip of the output's columns. Strips are wide, since fetching starts anew with each.
enum { MOST_STRIP_COLUMNS = 2048 };

typedef struct {
    const Matmul *op;
    int columns;
} Strips;

// A transposed `b`: dot products of up to DOT_ROWS rows of `a` with DOT_COLUMNS stored rows of `b`

enum {
    DOT_ROWS = REGISTERS / 8,
    DOT_COLUMNS = 4,
    STREAM_ROWS = 4,
    MOST_DOT_DEPTH = CPU_SCRATCH_BYTES / sizeof(float[DOT_COLUMNS])
};

typedef struct {
    const char *rows[DOT_COLUMNS]; // past the last column, that one again
    DType type;
    int64_t column;
    const char *ahead; // what the first stream fetches next
    int64_t stream_gap, fetch_step;
} DotBlock;

INLINE Vector load_stored(const char *row, int64_t at, DType type) {
    return type == DTYPE_F32    ? load((const float *)row + at)
           : type == DTYPE_BF16 ? load_bf16((const uint16_t *)row + at)
                                : load_f16((const uint16_t *)row + at);
}

INLINE void add_dots(Vector sums[DOT_ROWS][DOT_COLUMNS], const float *a, int64_t a_stride, int height,
                     const Vector b[DOT_COLUMNS], int count) {
    UNROLLED for (int row = 0; row < height; row++) {
        Vector factors = load_some(a + row * a_stride, count);
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
            sums[row][j] = add_product(sums[row][j], factors, b[j]);
        }
    }
}

INLINE void store_dots(const Matmul *op, int64_t row, int64_t column, const Vector sums[DOT_COLUMNS]) {
    int64_t count = min_i64(DOT_COLUMNS, op->n - column);
    float *out = (float *)op->out + row * op->out_stride + column;
    const float *addend = op->accumulate ? out : op->bias ? (const float *)op->bias + column : NULL;
    store_some(out,
               multiply_add(sum_lanes_of_four(sums), splat(op->alpha), addend ? load_some(addend, count) : splat(0)),
               count);
}

// `height` and `type` are constants. Only fp32 may end in part of a vector.
INLINE void multiply_dots(const Matmul *op, DotBlock *block, int64_t first_row, int height, DType type) {
    const float *a = (const float *)op->a + first_row * op->a_stride;
    const char *ahead = block->ahead;
    int64_t at = 0, depth = op->k, a_stride = op->a_stride, gap = block->stream_gap, fetch_step = block->fetch_step;
    Vector sums[DOT_ROWS][DOT_COLUMNS] = {0}, b[DOT_COLUMNS];
    for (; at + LANES <= depth; at += LANES, ahead += fetch_step) {
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
            fetch((const float *)(ahead + j * gap));
            b[j] = load_stored(block->rows[j], at, type);
        }
        add_dots(sums, a + at, a_stride, height, b, LANES);
    }
    if (type == DTYPE_F32 && at < depth) {
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
            b[j] = load_some((const float *)block->rows[j] + at, depth - at);
        }
        add_dots(sums, a + at, a_stride, height, b, (int)(depth - at));
    }
    block->ahead = ahead;
    UNROLLED for (int row = 0; row < height; row++) {
        store_dots(op, first_row + row, block->column, sums[row]);
    }
}

INLINE void multiply_dot_block(const Matmul *op, DotBlock *block, DType type) {
    int64_t row = 0;
    for (; row + DOT_ROWS <= op->m; row += DOT_ROWS)
        multiply_dots(op, block, row, DOT_ROWS, type);
    for (; row < op->m; row++)
        multiply_dots(op, block, row, 1, type);
}

// Whatever cannot be read where it lies is expanded into `scratch`.
static DotBlock locate_dots(const Matmul *op, int64_t column, float *scratch) {
    int columns = (int)min_i64(DOT_COLUMNS, op->n - column);
    int64_t row = column, stride = op->packed_b ? op->packed_b->columns : op->b_stride;
    PackedPart part = op->packed_b ? *packed_part(op->packed_b, &row) : (PackedPart){op->b, STORAGE_F32, op->n};
    if (row + columns > part.rows || storage_is_nf4(part.storage) || (part.storage != STORAGE_F32 && op->k % LANES)) {
        packed_read(op->packed_b, (Rectangle){column, 0, columns, op->k}, expand_nf4, scratch);
        part = (PackedPart){scratch, STORAGE_F32, columns};
        row = 0, stride = op->k;
    }
    DotBlock block = {.type = (DType)part.storage, .column = column};
    int64_t size = (int64_t)dtype_size(block.type);
    for (int j = 0; j < DOT_COLUMNS; j++)
        block.rows[j] = (const char *)part.data + (row + min_i64(j, columns - 1)) * stride * size;
    // Memory is fastest in several streams that lie pages apart. So the next STREAM_ROWS blocks are fetched as
    // DOT_COLUMNS streams, each of which moves on by a row over all the passes through this block.
    int64_t place = column / DOT_COLUMNS % STREAM_ROWS;
    block.ahead = block.rows[0] + ((STREAM_ROWS - place) * DOT_COLUMNS + place) * stride * size;
    block.stream_gap = STREAM_ROWS * stride * size;
    block.fetch_step = round_up(LANES * size / (op->m / DOT_ROWS + op->m % DOT_ROWS), sizeof(float));
    return block;
}

static void multiply_dot_strips(const void *context, Span span) {
    const Strips *strips = context;
    const Matmul op = *strips->op;
    for (int64_t column = span.first * strips->columns; column < min_i64(span.end * strips->columns, op.n);
         column += DOT_COLUMNS) {
        DotBlock block = locate_dots(&op, column, span.scratch);
        if (block.type == DTYPE_F32)
            multiply_dot_block(&op, &block, DTYPE_F32);
        else if (block.type == DTYPE_BF16)
            multiply_dot_block(&op, &block, DTYPE_BF16);
        else
            multiply_dot_block(&op, &block, DTYPE_F16);
    }
}

// A `b` of [k, n]: STRIP_DEPTH rows of the strip are added to the output at a time

enum { STRIP_DEPTH = 8 };

// With rows that are padded to whole vectors.
static Region strip_piece(const Matmul *op, Rectangle area, float *scratch) {
    if (op->packed_b) {
        packed_read(op->packed_b, area, expand_nf4, scratch);
        return (Region){scratch, area.columns, area.rows, area.columns};
    }
    const float *b = (const float *)op->b + area.row * op->b_stride + area.column;
    if (area.columns % LANES == 0)
        return (Region){b, op->b_stride, area.rows, area.columns};
    copy_padded(scratch, TILE_COLUMNS, b, op->b_stride, area.rows, area.columns);
    return (Region){scratch, TILE_COLUMNS, area.rows, area.columns};
}

static void add_strip_piece(const Matmul *op, Rectangle area, float *scratch) {
    Region b = strip_piece(op, area, scratch);
    for (int row = 0; row < b.rows; row++)
        for (int i = 0; i < b.columns; i += LINE)
            fetch(b.first + (row + STRIP_DEPTH) * b.stride + i);
    bool adds = op->accumulate || area.row > 0;
    float *out = (float *)op->out + area.column;
    multiply_cached(&(Product){.out = out,
                               .out_stride = op->out_stride,
                               .addend = adds       ? out
                                         : op->bias ? (const float *)op->bias + area.column
                                                    : NULL,
                               .addend_stride = adds ? op->out_stride : 0,
                               .a = (const float *)op->a + area.row,
                               .a_row_stride = op->a_stride,
                               .a_depth_stride = 1,
                               .b = b.first,
                               .b_stride = b.stride,
                               .rows = op->m,
                               .columns = b.columns,
                               .depth = b.rows,
                               .alpha = op->alpha});
}

static void multiply_strips(const void *context, Span span) {
    const Strips *strips = context;
    const Matmul *op = strips->op;
    for (int64_t strip = span.first; strip < span.end; strip++) {
        int64_t first = strip * strips->columns, end = min_i64(first + strips->columns, op->n);
        for (int64_t start = 0; start < op->k; start += STRIP_DEPTH)
            for (int64_t column = first; column < end; column += TILE_COLUMNS)
                add_strip_piece(op,
                                (Rectangle){start, column, (int)min_i64(STRIP_DEPTH, op->k - start),
                                            (int)min_i64(TILE_COLUMNS, end - column)},
                                span.scratch);
    }
}

static void thin_matmul(Backend *backend, const Matmul *op) {
    if (op->transpose_b && op->k > MOST_DOT_DEPTH) {
        matmul(backend, op);
        return;
    }
    int64_t count = round_up(divide_up(op->n, MOST_STRIP_COLUMNS), cpu_of(backend)->threads);
    Strips strips = {op, (int)round_up(divide_up(op->n, count), op->transpose_b ? LINE : TILE_COLUMNS)};
    cpu_run(backend, op->transpose_b ? multiply_dot_strips : multiply_strips, &strips, divide_up(op->n, strips.columns),
            (int64_t)strips.columns * op->k);
}
