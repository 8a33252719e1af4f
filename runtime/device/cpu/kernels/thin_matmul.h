// Products of a few rows, whose time is that of reading `b`. It is read once and never packed. Memory is fastest in
// several streams that lie pages apart, which the processor fetches by itself, so the stored rows that are read
// together are far from each other, and each is followed by its neighbour. Rounding depends on `k` alone.
#pragma once

#include "runtime/device/cpu/kernels/matmul.h"

// A thread takes a strip of the output's columns. Strips are wide, since the streams start anew with each.
enum { MOST_STRIP_COLUMNS = 4096 };
// How far ahead of a stream to fetch. Further would slow the processor's own fetching down.
enum { NEAR_BYTES = 512 };

typedef struct {
    const Matmul *op;
    int columns;
} Strips;

// A transposed `b`: dot products of up to DOT_ROWS rows of `a` with a stored row from each stream

enum { DOT_ROWS = 3, DOT_STREAMS = REGISTERS / 4, MOST_DOT_DEPTH = (1 << 18) / DOT_STREAMS };
_Static_assert(sizeof(float[DOT_STREAMS][MOST_DOT_DEPTH]) <= CPU_SCRATCH_BYTES, "it holds a row of each stream");

typedef struct {
    const char *rows[DOT_STREAMS]; // past the last stream, that one again
    int streams;
    int64_t column, column_step; // of the output, for the first stream and from one to the next
    int64_t ahead, fetch_step;   // from each row to what to fetch next, and how fast that moves
} DotBlock;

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

// A `b` of [k, n]: a stored row from each stream is scaled and added to every row of a partial product. Threads share
// the streams out before the columns, since half of a short row is read hardly faster than all of it.

enum { ROW_STREAMS = 8, STREAM_VECTORS = REGISTERS / 16, STREAM_COLUMNS = STREAM_VECTORS * LANES };
enum { DEPTH_PARTS = 4, MOST_PIECE_ROWS = 16 };

typedef struct {
    float expanded[ROW_STREAMS][MOST_STRIP_COLUMNS];
    float factors[MOST_PIECE_ROWS][ROW_STREAMS]; // zero past the last stream
} StreamScratch;
_Static_assert(sizeof(StreamScratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds a strip of each stream");

// As much of the output as has room for its partial products.
typedef struct {
    const Matmul *op;
    Rectangle area;
    float *partials;       // [parts, area.rows, area.columns]
    int64_t parts, stream; // the stored rows of a stream
    int64_t strip_columns;
} ThinPiece;

// Pointers are to the strip's first column.
typedef struct {
    const float *rows[ROW_STREAMS];
    float *sums;
    int64_t sums_stride;
    const StreamScratch *scratch;
    int height;
    bool adds;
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
        UNROLLED for (int v = 0; v < vectors; v++) {
            float *place = from->sums + row * from->sums_stride + at + v * LANES;
            Vector sum = from->adds ? load_some(place, count) : splat(0);
            UNROLLED for (int j = 0; j < ROW_STREAMS; j++) {
                sum = multiply_add(splat(from->scratch->factors[row][j]), b[j][v], sum);
            }
            store_some(place, sum, count);
        }
    }
}

// The stored row of `area`, and those a stream's length after each other.
static void locate_streams(const ThinPiece *piece, Rectangle area, StreamScratch *scratch, StreamRows *streams) {
    const Matmul *op = piece->op;
    const float *a = (const float *)op->a + piece->area.row * op->a_stride;
    for (int j = 0; j < ROW_STREAMS; j++, area.row += piece->stream) {
        for (int64_t row = 0; row < piece->area.rows; row++)
            scratch->factors[row][j] = area.row < op->k ? a[row * op->a_stride + area.row] : 0;
        if (area.row >= op->k) {
            streams->rows[j] = streams->rows[0];
        } else if (op->packed_b) {
            packed_read(op->packed_b, area, expand_nf4, scratch->expanded[j]);
            streams->rows[j] = scratch->expanded[j];
        } else {
            streams->rows[j] = (const float *)op->b + area.row * op->b_stride + area.column;
        }
    }
}

// An item is one part of one strip.
static void multiply_parts(const void *context, Span span) {
    const ThinPiece *piece = context;
    const Rectangle area = piece->area;
    for (int64_t item = span.first; item < span.end; item++) {
        int64_t part = item % piece->parts, column = item / piece->parts * piece->strip_columns;
        int64_t width = min_i64(piece->strip_columns, area.columns - column),
                first = part * ROW_STREAMS * piece->stream;
        StreamRows streams = {
            .sums = piece->partials + part * area.rows * area.columns + column, area.columns, span.scratch, area.rows};
        for (int64_t row = first; row < min_i64(first + piece->stream, piece->op->k); row++, streams.adds = true) {
            locate_streams(piece, (Rectangle){row, area.column + column, 1, (int)width}, span.scratch, &streams);
            const StreamRows located = streams;
            int64_t at = 0;
            for (; at + STREAM_COLUMNS <= width; at += STREAM_COLUMNS)
                add_stream_columns(&located, at, LANES, STREAM_VECTORS);
            for (; at < width; at += LANES)
                add_stream_columns(&located, at, width - at, 1);
        }
    }
}

static void add_parts(const void *context, Span span) {
    const ThinPiece *piece = context;
    const Matmul *op = piece->op;
    const Rectangle area = piece->area;
    const float *bias = op->bias ? (const float *)op->bias + area.column : NULL;
    for (int64_t row = span.first; row < span.end; row++) {
        float *out = (float *)op->out + (area.row + row) * op->out_stride + area.column;
        const float *addend = op->accumulate ? out : bias;
        for (int64_t at = 0; at < area.columns; at += LANES) {
            int64_t count = area.columns - at;
            Vector sum = splat(0);
            for (int64_t part = 0; part < piece->parts; part++)
                sum += load_some(piece->partials + (part * area.rows + row) * area.columns + at, count);
            store_some(out + at, multiply_add(sum, splat(op->alpha), addend ? load_some(addend + at, count) : splat(0)),
                       count);
        }
    }
}

static void multiply_piece(Backend *backend, const Matmul *op, Rectangle area) {
    Cpu *cpu = cpu_of(backend);
    int64_t stream = divide_up(op->k, (int64_t)DEPTH_PARTS * ROW_STREAMS),
            parts = divide_up(op->k, ROW_STREAMS * stream);
    int64_t strip_columns = round_up(divide_up(area.columns, divide_up(cpu->threads, parts)), LINE);
    ThinPiece piece = {op, area, cpu->partial_products, parts, stream, strip_columns};
    cpu_run(backend, multiply_parts, &piece, parts * divide_up(area.columns, strip_columns),
            strip_columns * ROW_STREAMS * stream);
    cpu_run(backend, add_parts, &piece, area.rows, parts * area.columns);
}

static void multiply_pieces(Backend *backend, const Matmul *op) {
    int64_t rows = min_i64(op->m, MOST_PIECE_ROWS);
    int64_t room = (int64_t)COUNT_OF(cpu_of(backend)->partial_products) / (DEPTH_PARTS * rows) / LINE * LINE;
    int64_t columns = round_up(divide_up(op->n, divide_up(op->n, min_i64(room, MOST_STRIP_COLUMNS))), LINE);
    for (int64_t column = 0; column < op->n; column += columns)
        for (int64_t row = 0; row < op->m; row += rows)
            multiply_piece(
                backend, op,
                (Rectangle){row, column, (int)min_i64(rows, op->m - row), (int)min_i64(columns, op->n - column)});
}

static void multiply_transposed(Backend *backend, const Matmul *op) {
    int64_t count = round_up(divide_up(op->n, MOST_STRIP_COLUMNS), cpu_of(backend)->threads);
    Strips strips = {op, (int)round_up(divide_up(op->n, count), LINE)};
    cpu_run(backend, multiply_dot_strips, &strips, divide_up(op->n, strips.columns), (int64_t)strips.columns * op->k);
}

static void thin_matmul(Backend *backend, const Matmul *op) {
    (!op->transpose_b ? multiply_pieces : op->k <= MOST_DOT_DEPTH ? multiply_transposed : matmul)(backend, op);
}
