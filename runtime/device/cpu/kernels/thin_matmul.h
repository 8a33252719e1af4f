// Products of a few rows, whose time is that of reading `b`. It is read once and never packed. Memory is fastest in
// several streams that lie pages apart, which the processor fetches by itself, so the stored rows that are read
// together are far from each other, and each is followed by its neighbour. Rounding depends on `k` alone.
#pragma once

#include "runtime/device/cpu/kernels/matmul.h"

// A thread takes a strip of the output's columns. Strips are wide, since the streams start anew with each.
enum { MOST_STRIP_COLUMNS = 4096, MOST_THIN_ROWS = 4096 };
// How far ahead of a stream to fetch. Further would slow the processor's own fetching down.
enum { NEAR_BYTES = 1024 };

typedef struct {
    const Matmul *op;
    int columns;
} Strips;

// A transposed `b`: dot products of up to DOT_ROWS rows of `a` with a stored row from each stream

enum { DOT_ROWS = 3, DOT_STREAMS = REGISTERS / 4, MOST_DOT_DEPTH = CPU_SCRATCH_BYTES / sizeof(float[DOT_STREAMS]) };

typedef struct {
    const char *rows[DOT_STREAMS]; // past the last stream, that one again
    int streams;
    int64_t column, column_step; // of the output, for the first stream and from one to the next
    int64_t ahead, fetch_step;   // from each row to what to fetch next, and how fast that moves
} DotBlock;

// Only fp32 may have fewer than LANES left.
INLINE Vector load_stored(const char *row, int64_t at, int64_t count, DType type) {
    return type == DTYPE_F32    ? load_some((const float *)row + at, count)
           : type == DTYPE_BF16 ? load_bf16((const uint16_t *)row + at)
                                : load_f16((const uint16_t *)row + at);
}

typedef struct {
    const float *a;
    int64_t a_stride;
    int height; // this and the type are constants
    DType type;
} DotRows;

INLINE void add_dots(Vector sums[DOT_ROWS][DOT_STREAMS], DotRows rows, const DotBlock *block, int64_t at,
                     int64_t count) {
    Vector factors[DOT_ROWS];
    UNROLLED for (int row = 0; row < rows.height; row++) {
        factors[row] = load_some(rows.a + row * rows.a_stride + at, count);
    }
    UNROLLED for (int j = 0; j < DOT_STREAMS; j++) {
        fetch((const float *)(block->rows[j] + block->ahead));
        Vector b = load_stored(block->rows[j], at, count, rows.type);
        UNROLLED for (int row = 0; row < rows.height; row++) {
            sums[row][j] = add_product(sums[row][j], factors[row], b);
        }
    }
}

static void store_dots(const Matmul *op, const DotBlock *block, int64_t row, const float *dots) {
    float *out = (float *)op->out + row * op->out_stride;
    const float *addend = op->accumulate ? out : op->bias;
    for (int64_t j = 0, column = block->column; j < block->streams; j++, column += block->column_step)
        out[column] = op->alpha * dots[j] + (addend ? addend[column] : 0);
}

INLINE void multiply_dots(const Matmul *op, DotBlock *block, int64_t first_row, int height, DType type) {
    DotRows rows = {(const float *)op->a + first_row * op->a_stride, op->a_stride, height, type};
    DotBlock cursor = *block;
    Vector sums[DOT_ROWS][DOT_STREAMS] = {0};
    int64_t at = 0, depth = op->k;
    for (; at + LANES <= depth; at += LANES, cursor.ahead += cursor.fetch_step)
        add_dots(sums, rows, &cursor, at, LANES);
    if (type == DTYPE_F32 && at < depth)
        add_dots(sums, rows, &cursor, at, depth - at);
    block->ahead = cursor.ahead;
    float dots[DOT_ROWS][DOT_STREAMS];
    UNROLLED for (int row = 0; row < height; row++) {
        UNROLLED for (int j = 0; j < DOT_STREAMS; j += 4) {
            sum_lanes_of_four(dots[row] + j, sums[row] + j);
        }
    }
    for (int row = 0; row < height; row++)
        store_dots(op, block, first_row + row, dots[row]);
}

// Only the first pass through a block reads memory. So where there are more, they fetch the next rows between them.
INLINE void multiply_dot_block(const Matmul *op, DotBlock *block, DType type) {
    int64_t size = type == DTYPE_F32 ? 4 : 2, passes = divide_up(op->m, DOT_ROWS), row = 0;
    block->ahead = passes > 1 ? op->k * size : NEAR_BYTES;
    block->fetch_step = round_up(LANES * size / passes, sizeof(float));
    for (; row + DOT_ROWS <= op->m; row += DOT_ROWS)
        multiply_dots(op, block, row, DOT_ROWS, type);
    _Static_assert(DOT_ROWS == 3, "one or two rows may be left");
    if (op->m - row == 2)
        multiply_dots(op, block, row, 2, type);
    else if (op->m - row == 1)
        multiply_dots(op, block, row, 1, type);
}

// The columns `first` .. `end`, which are the part's rows from `part_row` on. What cannot be read where it lies is
// expanded into `scratch`.
static void multiply_dot_run(const Matmul *op, PackedPart part, int64_t part_row, Span run) {
    bool expands = storage_is_nf4(part.storage) || (part.storage != STORAGE_F32 && op->k % LANES);
    DType type = expands ? DTYPE_F32 : (DType)part.storage;
    int64_t stride = (op->packed_b ? op->packed_b->columns : op->b_stride) * (int64_t)dtype_size(type);
    int64_t step = divide_up(run.end - run.first, DOT_STREAMS);
    for (int64_t i = 0; i < step; i++) {
        DotBlock block = {.streams = (int)divide_up(run.end - run.first - i, step), run.first + i, step};
        for (int j = 0; j < DOT_STREAMS; j++)
            if (j >= block.streams) {
                block.rows[j] = block.rows[j - 1];
            } else if (expands) {
                float *row = (float *)run.scratch + (int64_t)j * op->k;
                packed_read(op->packed_b, (Rectangle){block.column + j * step, 0, 1, op->k}, expand_nf4, row);
                block.rows[j] = (const char *)row;
            } else {
                block.rows[j] = (const char *)part.data + (part_row + i + j * step) * stride;
            }
        if (type == DTYPE_F32)
            multiply_dot_block(op, &block, DTYPE_F32);
        else if (type == DTYPE_BF16)
            multiply_dot_block(op, &block, DTYPE_BF16);
        else
            multiply_dot_block(op, &block, DTYPE_F16);
    }
}

static void multiply_dot_strips(const void *context, Span span) {
    const Strips *strips = context;
    const Matmul op = *strips->op;
    int64_t end = min_i64(span.end * strips->columns, op.n);
    for (Span run = {span.first * strips->columns, 0, span.scratch}; run.first < end; run.first = run.end) {
        int64_t row = run.first;
        PackedPart part = op.packed_b ? *packed_part(op.packed_b, &row) : (PackedPart){op.b, STORAGE_F32, op.n};
        run.end = min_i64(end, run.first + part.rows - row);
        multiply_dot_run(&op, part, row, run);
    }
}

// A `b` of [k, n]: a stored row from each stream is scaled and added to every row of the output

enum { ROW_STREAMS = 8, STREAM_VECTORS = REGISTERS / 16, STREAM_COLUMNS = STREAM_VECTORS * LANES };

typedef struct {
    float expanded[ROW_STREAMS][MOST_STRIP_COLUMNS];
    float factors[MOST_THIN_ROWS][ROW_STREAMS]; // zero past the last stream
} StreamScratch;
_Static_assert(sizeof(StreamScratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds a strip of each stream");

// Pointers are to the strip's first column.
typedef struct {
    const float *rows[ROW_STREAMS], *addend;
    float *out;
    int64_t out_stride, addend_stride;
    const StreamScratch *scratch;
    int height;
    float alpha;
} StreamRows;

INLINE void add_stream_columns(const StreamRows *from, int64_t at, int64_t count, int vectors) {
    Vector b[ROW_STREAMS][STREAM_VECTORS];
    UNROLLED for (int j = 0; j < ROW_STREAMS; j++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            fetch(from->rows[j] + at + v * LANES + NEAR_BYTES / sizeof(float));
            b[j][v] = load_some(from->rows[j] + at + v * LANES, count);
        }
    }
    for (int64_t row = 0; row < from->height; row++) {
        Vector sums[STREAM_VECTORS] = {0};
        UNROLLED for (int j = 0; j < ROW_STREAMS; j++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[v] = multiply_add(splat(from->scratch->factors[row][j]), b[j][v], sums[v]);
            }
        }
        UNROLLED for (int v = 0; v < vectors; v++) {
            int64_t column = at + v * LANES;
            Vector addend =
                from->addend ? load_some(from->addend + row * from->addend_stride + column, count) : splat(0);
            store_some(from->out + row * from->out_stride + column, multiply_add(sums[v], splat(from->alpha), addend),
                       count);
        }
    }
}

// Stored rows `first`, `first + step` and so on.
static StreamRows locate_streams(const Matmul *op, Rectangle first, int64_t step, StreamScratch *scratch) {
    bool adds = op->accumulate || first.row > 0;
    float *out = (float *)op->out + first.column;
    const float *bias = op->bias ? (const float *)op->bias + first.column : NULL;
    StreamRows streams = {
        .addend = adds ? out : bias, out, op->out_stride, adds ? op->out_stride : 0, scratch, op->m, op->alpha};
    Rectangle area = first;
    for (int j = 0; j < ROW_STREAMS; j++, area.row += step) {
        for (int64_t row = 0; row < op->m; row++)
            scratch->factors[row][j] = area.row < op->k ? ((const float *)op->a)[row * op->a_stride + area.row] : 0;
        if (area.row >= op->k) {
            streams.rows[j] = streams.rows[0];
        } else if (op->packed_b) {
            packed_read(op->packed_b, area, expand_nf4, scratch->expanded[j]);
            streams.rows[j] = scratch->expanded[j];
        } else {
            streams.rows[j] = (const float *)op->b + area.row * op->b_stride + area.column;
        }
    }
    return streams;
}

static void multiply_strips(const void *context, Span span) {
    const Strips *strips = context;
    const Matmul *op = strips->op;
    int64_t step = divide_up(op->k, ROW_STREAMS);
    for (int64_t strip = span.first; strip < span.end; strip++) {
        int64_t column = strip * strips->columns, width = min_i64(strips->columns, op->n - column);
        for (int64_t row = 0; row < step; row++) {
            const StreamRows streams = locate_streams(op, (Rectangle){row, column, 1, (int)width}, step, span.scratch);
            int64_t at = 0;
            for (; at + STREAM_COLUMNS <= width; at += STREAM_COLUMNS)
                add_stream_columns(&streams, at, LANES, STREAM_VECTORS);
            for (; at < width; at += LANES)
                add_stream_columns(&streams, at, width - at, 1);
        }
    }
}

static void thin_matmul(Backend *backend, const Matmul *op) {
    if (op->transpose_b ? op->k > MOST_DOT_DEPTH : op->m > MOST_THIN_ROWS) {
        matmul(backend, op);
        return;
    }
    int64_t count = round_up(divide_up(op->n, MOST_STRIP_COLUMNS), cpu_of(backend)->threads);
    Strips strips = {op, (int)round_up(divide_up(op->n, count), LINE)};
    cpu_run(backend, op->transpose_b ? multiply_dot_strips : multiply_strips, &strips, divide_up(op->n, strips.columns),
            (int64_t)strips.columns * op->k);
}
