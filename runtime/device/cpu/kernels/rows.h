// Operations that move, add or rotate rows.
#pragma once

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/masks.h"

// A sum over rows is shared out by columns, this many to an item, so that it is taken in one order.
enum { STRIP = 128 };

static void add_rows(float *to, const float *a, const float *b, int64_t width) {
    for (int64_t i = 0; i < width; i += LANES)
        store_some(to + i, load_some(a + i, width - i) + load_some(b + i, width - i), width - i);
}

typedef struct {
    float *out;
    const float *in;
    int rows, width;
} ColumnSums;

static void sum_strips(const void *context, Span span) {
    const ColumnSums *op = context;
    for (int64_t first = span.first * STRIP; first < span.end * STRIP; first += STRIP) {
        int64_t width = min_i64(STRIP, op->width - first);
        float sums[STRIP] = {0};
        for (int64_t row = 0; row < op->rows; row++)
            add_rows(sums, sums, op->in + row * op->width + first, width);
        add_rows(op->out + first, op->out + first, sums, width);
    }
}

static void column_sums(Backend *backend, float *sums, const void *in, int rows, int width) {
    cpu_run(backend, sum_strips, &(ColumnSums){sums, in, rows, width}, divide_up(width, STRIP), (int64_t)rows * STRIP);
}

static void copy_column_rows(const void *context, Span span) {
    const CopyColumns op = *(const CopyColumns *)context;
    float scale = op.factor ? op.scale * *(const float *)op.factor : op.scale;
    for (int64_t row = span.first; row < span.end; row++)
        for (int64_t run = 0; run < op.runs; run++) {
            float *to = (float *)op.to + row * op.to_stride + run * op.to_step;
            const float *from = (const float *)op.from + row * op.from_stride + run * op.from_step;
            for (int i = 0; i < op.width; i += LANES) {
                Vector value = load_some(from + i, op.width - i) * scale;
                store_some(to + i, op.accumulate ? load_some(to + i, op.width - i) + value : value, op.width - i);
            }
        }
}

static void copy_columns(Backend *backend, const CopyColumns *op) {
    cpu_run(backend, copy_column_rows, op, op->rows, (int64_t)op->runs * op->width);
}

static void gather_rows(const void *context, Span span) {
    const Gather *op = context;
    int64_t width = op->width;
    for (int64_t row = span.first; row < span.end; row++) {
        float *out = (float *)op->out + row * width;
        if (op->packed_table)
            packed_read(op->packed_table, (Rectangle){op->indices[row], 0, 1, op->width}, nf4_read, out);
        else
            memcpy(out, (const float *)op->table + op->indices[row] * (width + op->table_gap),
                   (size_t)width * sizeof *out);
        if (op->extra_table)
            add_rows(out, out, (const float *)op->extra_table + op->extra_indices[row] * width, width);
    }
}

static void gather(Backend *backend, const Gather *op) {
    cpu_run(backend, gather_rows, op, op->rows, op->width);
}

static void scatter_groups(const void *context, Span span) {
    const Scatter *op = context;
    RowGroups groups = op->groups;
    int64_t width = op->width;
    for (int64_t group = span.first; group < span.end; group++) {
        float *to = (float *)op->table + groups.keys[group] * (width + op->table_gap);
        if (!op->is_weight_grad)
            memset(to, 0, (size_t)width * sizeof *to);
        for (int i = groups.starts[group]; i < groups.starts[group + 1]; i++)
            add_rows(to, to, (const float *)op->in + groups.rows[i] * width, width);
    }
}

static void scatter(Backend *backend, const Scatter *op) {
    cpu_run(backend, scatter_groups, op, op->groups.count, 2 * op->width);
}

// to = base + dropout(in), where `base` is optional.
static void add_dropped(float *to, const float *base, const float *in, Mask mask, int width) {
    for (int i = 0; i < width; i += LANES) {
        Vector value = drop_columns(load_some(in + i, width - i), mask, i);
        store_some(to + i, base ? load_some(base + i, width - i) + value : value, width - i);
    }
}

static void drop_rows(const void *context, Span span) {
    const ApplyDropout *op = context;
    for (int64_t row = span.first; row < span.end; row++) {
        float *out = (float *)op->out + row * op->width;
        add_dropped(out, op->accumulate ? out : NULL, (const float *)op->in + row * op->width,
                    mask_of(&op->dropout, row, 0), op->width);
    }
}

static void dropout(Backend *backend, const ApplyDropout *op) {
    cpu_run(backend, drop_rows, op, op->rows, op->width);
}

static void rotate_rows(const void *context, Span span) {
    const Rope *op = context;
    int size = op->heads.size, half = op->rotated / 2;
    for (int64_t row = span.first; row < span.end; row++) {
        const float *angles = op->angles + (int64_t)op->positions[row] * op->rotated;
        float *head = (float *)op->qkv + row * heads_width(op->heads);
        for (int h = 0; h < op->heads.query + op->heads.key_value; h++, head += size)
            for (int i = 0; i < half; i += LANES) {
                Vector cosine = load_some(angles + i, half - i), sine = load_some(angles + half + i, half - i);
                Vector x = load_some(head + i, half - i), y = load_some(head + half + i, half - i);
                sine = op->inverse ? -sine : sine;
                store_some(head + i, x * cosine - y * sine, half - i);
                store_some(head + half + i, y * cosine + x * sine, half - i);
            }
    }
}

static void rope(Backend *backend, const Rope *op) {
    cpu_run(backend, rotate_rows, op, op->rows, heads_width(op->heads));
}
