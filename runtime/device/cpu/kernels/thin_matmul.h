// Products of a few rows, whose time is that of reading `b`. It is read once, in the order in which it is stored, and
// is never packed. What comes next is fetched meanwhile. Rounding depends on `k` alone.
#pragma once

#include "runtime/device/cpu/kernels/matmul.h"

// A transposed `b`: dot products of up to DOT_ROWS rows of `a` with DOT_COLUMNS stored rows of `b`

enum { DOT_ROWS = REGISTERS / 8, DOT_COLUMNS = 4, MOST_DOT_DEPTH = CPU_SCRATCH_BYTES / sizeof(float[DOT_COLUMNS]) };

typedef struct {
    const char *rows[DOT_COLUMNS]; // past the last column, that one again
    bool is_bf16;
    int64_t column;
    const char *ahead; // what to fetch next
    int64_t fetch_step;
} DotBlock;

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

// `height` and `is_bf16` are constants. Only fp32 may end in part of a vector.
INLINE void multiply_dots(const Matmul *op, DotBlock *block, int64_t first_row, int height, bool is_bf16) {
    const float *a = (const float *)op->a + first_row * op->a_stride;
    const char *ahead = block->ahead;
    int64_t at = 0, depth = op->k, a_stride = op->a_stride, fetch_step = block->fetch_step;
    Vector sums[DOT_ROWS][DOT_COLUMNS] = {0}, b[DOT_COLUMNS];
    for (; at + LANES <= depth; at += LANES) {
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
            fetch((const float *)(ahead += fetch_step));
            b[j] =
                is_bf16 ? load_bf16((const uint16_t *)block->rows[j] + at) : load((const float *)block->rows[j] + at);
        }
        add_dots(sums, a + at, a_stride, height, b, LANES);
    }
    if (!is_bf16 && at < depth) {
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

INLINE void multiply_dot_block(const Matmul *op, DotBlock *block, bool is_bf16) {
    int64_t row = 0;
    for (; row + DOT_ROWS <= op->m; row += DOT_ROWS)
        multiply_dots(op, block, row, DOT_ROWS, is_bf16);
    for (; row < op->m; row++)
        multiply_dots(op, block, row, 1, is_bf16);
}

// Whatever cannot be read where it lies is expanded into `scratch`.
static DotBlock locate_dots(const Matmul *op, int64_t column, float *scratch) {
    int columns = (int)min_i64(DOT_COLUMNS, op->n - column);
    int64_t within = column, stride = op->b_stride * (int64_t)sizeof(float);
    const char *first = (const char *)op->b + column * stride;
    DotBlock block = {.column = column};
    if (op->packed_b) {
        const PackedPart *part = packed_part(op->packed_b, &within);
        bool is_one_part = within + columns <= part->rows;
        block.is_bf16 = is_one_part && part->storage == STORAGE_BF16 && op->k % LANES == 0;
        if (block.is_bf16 || (is_one_part && part->storage == STORAGE_F32)) {
            stride = storage_bytes(part->storage, op->packed_b->columns);
            first = (const char *)part->data + within * stride;
        } else {
            packed_read(op->packed_b, (Rectangle){column, 0, columns, op->k}, expand_nf4, scratch);
            stride = op->k * (int64_t)sizeof(float);
            first = (const char *)scratch;
        }
    }
    for (int j = 0; j < DOT_COLUMNS; j++)
        block.rows[j] = first + min_i64(j, columns - 1) * stride;
    // The next block's lines are spread over all the passes through this one.
    int passes = op->m / DOT_ROWS + op->m % DOT_ROWS;
    block.ahead = first + DOT_COLUMNS * stride;
    block.fetch_step = round_up(LANES * (block.is_bf16 ? 2 : 4) / passes, sizeof(float));
    return block;
}

static void multiply_dot_blocks(const void *context, Span span) {
    const Matmul op = *(const Matmul *)context;
    for (int64_t number = span.first; number < span.end; number++) {
        DotBlock block = locate_dots(&op, number * DOT_COLUMNS, span.scratch);
        if (block.is_bf16)
            multiply_dot_block(&op, &block, true);
        else
            multiply_dot_block(&op, &block, false);
    }
}

// A `b` of [k, n]: each thread takes a strip of columns, and adds STRIP_DEPTH rows of it to the output at a time

enum { STRIP_DEPTH = 8, MOST_STRIP_COLUMNS = 2048 };

typedef struct {
    const Matmul *op;
    int columns;
} Strips;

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
    if (!op->transpose_b) {
        int64_t share = min_i64(divide_up(op->n, cpu_of(backend)->threads), MOST_STRIP_COLUMNS);
        Strips strips = {op, (int)round_up(share, TILE_COLUMNS)};
        cpu_run(backend, multiply_strips, &strips, divide_up(op->n, strips.columns), (int64_t)strips.columns * op->k);
    } else if (op->k <= MOST_DOT_DEPTH) {
        cpu_run(backend, multiply_dot_blocks, op, divide_up(op->n, DOT_COLUMNS), (int64_t)DOT_COLUMNS * op->k);
    } else {
        matmul(backend, op);
    }
}
