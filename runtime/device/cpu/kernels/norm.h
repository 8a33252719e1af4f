// Layer and RMS norms, over rows and over attention heads.
#pragma once

#include "runtime/device/cpu/kernels/rows.h"

typedef struct {
    float mean, reciprocal;
} Spread;

static Spread measure_row(const float *in, int width, NormKind kind, float epsilon) {
    Vector sum = splat(0), squares = splat(0);
    for (int i = 0; kind == NORM_LAYER && i < width; i += LANES)
        sum += load_some(in + i, width - i);
    float mean = sum_lanes(sum) / (float)width;
    for (int i = 0; i < width; i += LANES) {
        Vector deviation = keep_some(load_some(in + i, width - i) - mean, width - i, 0);
        squares = multiply_add(deviation, deviation, squares);
    }
    return (Spread){mean, 1 / sqrtf(sum_lanes(squares) / (float)width + epsilon)};
}

INLINE Vector load_normalized(const float *in, int64_t count, Spread spread) {
    return (load_some(in, count) - spread.mean) * spread.reciprocal;
}

// Each is `offset` plus its stored value, if it has one.
typedef struct {
    const float *stored;
    float offset;
} NormWeights;

INLINE Vector load_weights(NormWeights weights, int first, int width) {
    return weights.stored ? load_some(weights.stored + first, width - first) + weights.offset : splat(weights.offset);
}

static void normalize_row(float *out, const float *in, NormWeights weights, const float *bias, Spread spread,
                          int width) {
    for (int i = 0; i < width; i += LANES)
        store_some(out + i,
                   multiply_add(load_normalized(in + i, width - i, spread), load_weights(weights, i, width),
                                bias ? load_some(bias + i, width - i) : splat(0)),
                   width - i);
}

// `d_in` may be `d_out`.
static void differentiate_row(float *d_in, const float *d_out, const float *in, NormWeights weights, Spread spread,
                              NormKind kind, bool accumulate, int width) {
    Vector sum = splat(0), dot = splat(0);
    for (int i = 0; i < width; i += LANES) {
        Vector weighted = load_some(d_out + i, width - i) * load_weights(weights, i, width);
        sum += weighted;
        dot = multiply_add(weighted, load_normalized(in + i, width - i, spread), dot);
    }
    float shift = kind == NORM_LAYER ? sum_lanes(sum) / (float)width : 0, slope = sum_lanes(dot) / (float)width;
    for (int i = 0; i < width; i += LANES) {
        Vector weighted = load_some(d_out + i, width - i) * load_weights(weights, i, width);
        Vector gradient = (weighted - shift - load_normalized(in + i, width - i, spread) * slope) * spread.reciprocal;
        store_some(d_in + i, accumulate ? load_some(d_in + i, width - i) + gradient : gradient, width - i);
    }
}

// `sums` is padded to whole vectors.
static void add_weight_gradient(float *sums, const float *d_out, const float *in, Spread spread, int64_t width) {
    for (int64_t i = 0; i < width; i += LANES)
        store(sums + i, multiply_add(load_some(d_out + i, width - i), load_normalized(in + i, width - i, spread),
                                     load(sums + i)));
}

static void norm_rows(const void *context, Span span) {
    const Norm *op = context;
    for (int64_t row = span.first; row < span.end; row++) {
        int64_t at = row * op->width;
        const float *in = (const float *)op->residual + at;
        if (op->branch) {
            add_dropped((float *)op->sum + at, in, (const float *)op->branch + at, mask_of(&op->dropout, row, 0),
                        op->width);
            in = (const float *)op->sum + at;
        }
        Spread spread = measure_row(in, op->width, op->kind, op->epsilon);
        op->stats[2 * row] = spread.mean;
        op->stats[2 * row + 1] = spread.reciprocal;
        normalize_row((float *)op->out + at, in, (NormWeights){op->weight, op->weight_offset}, op->bias, spread,
                      op->width);
    }
}

static void norm(Backend *backend, const Norm *op) {
    cpu_run(backend, norm_rows, op, op->rows, 2 * op->width);
}

static Spread saved_spread(const NormBackward *op, int64_t row) {
    return (Spread){op->stats[2 * row], op->stats[2 * row + 1]};
}

static void norm_weight_strips(const void *context, Span span) {
    const NormBackward *op = context;
    for (int64_t first = span.first * STRIP; first < span.end * STRIP; first += STRIP) {
        int64_t width = min_i64(STRIP, op->width - first);
        float sums[STRIP] = {0};
        for (int64_t row = 0, at = first; row < op->rows; row++, at += op->width)
            add_weight_gradient(sums, (const float *)op->d_out + at, (const float *)op->input + at,
                                saved_spread(op, row), width);
        add_rows(op->weight_grad + first, op->weight_grad + first, sums, width);
    }
}

static void norm_backward_rows(const void *context, Span span) {
    const NormBackward *op = context;
    for (int64_t row = span.first; row < span.end; row++) {
        int64_t at = row * op->width;
        float *d_residual = (float *)op->d_residual + at;
        differentiate_row(d_residual, (const float *)op->d_out + at, (const float *)op->input + at,
                          (NormWeights){op->weight, op->weight_offset}, saved_spread(op, row), op->kind, op->accumulate,
                          op->width);
        if (op->d_branch)
            add_dropped((float *)op->d_branch + at, NULL, d_residual, mask_of(&op->dropout, row, 0), op->width);
    }
}

// The weights go first, since the rows may overwrite `d_out`.
static void norm_backward(Backend *backend, const NormBackward *op) {
    if (op->weight_grad)
        cpu_run(backend, norm_weight_strips, op, divide_up(op->width, STRIP), (int64_t)op->rows * STRIP);
    if (op->bias_grad)
        column_sums(backend, op->bias_grad, op->d_out, op->rows, op->width);
    cpu_run(backend, norm_backward_rows, op, op->rows, 2 * op->width);
}

static NormWeights head_weights(const HeadNorm *op, int head) {
    if (head >= op->heads.query + op->heads.key_value)
        return (NormWeights){NULL, 1};
    return (NormWeights){head < op->heads.query ? op->query_weight : op->key_weight, op->weight_offset};
}

static void head_norm_rows(const void *context, Span span) {
    const HeadNorm *op = context;
    int size = op->heads.size, normed = normalized_heads(op);
    int64_t width = heads_width(op->heads);
    for (int64_t row = span.first; row < span.end; row++) {
        const float *in = (const float *)op->qkv + row * width;
        float *out = (float *)op->out + row * width;
        for (int head = 0; head < normed; head++, in += size, out += size) {
            Spread spread = measure_row(in, size, NORM_RMS, op->epsilon);
            op->stats[row * normed + head] = spread.reciprocal;
            normalize_row(out, in, head_weights(op, head), NULL, spread, size);
        }
        memmove(out, in, (size_t)(width - (int64_t)normed * size) * sizeof *out);
    }
}

static void head_norm(Backend *backend, const HeadNorm *op) {
    cpu_run(backend, head_norm_rows, op, op->rows, 2 * heads_width(op->heads));
}

// The rows are cut into pieces, each with its own sums: those for the queries' weight, then those for the keys'.
typedef struct {
    const HeadNormBackward *op;
    int64_t piece_rows, sum_width;
    char *sums;
} HeadNormPieces;

static size_t piece_bytes(const HeadNormPieces *pieces) {
    return 2 * (size_t)pieces->sum_width * sizeof(float);
}

static void head_norm_backward_row(const HeadNormPieces *pieces, int64_t row, float *sums) {
    const HeadNorm *op = &pieces->op->forward;
    int size = op->heads.size, normed = normalized_heads(op);
    const float *in = (const float *)op->qkv + row * heads_width(op->heads);
    float *gradient = (float *)pieces->op->d_qkv + row * heads_width(op->heads);
    for (int head = 0; head < normed; head++, in += size, gradient += size) {
        NormWeights weights = head_weights(op, head);
        Spread spread = {.reciprocal = op->stats[row * normed + head]};
        if (weights.stored)
            add_weight_gradient(head < op->heads.query ? sums : sums + pieces->sum_width, gradient, in, spread, size);
        differentiate_row(gradient, gradient, in, weights, spread, NORM_RMS, false, size);
    }
}

static void head_norm_backward_pieces(const void *context, Span span) {
    const HeadNormPieces *pieces = context;
    for (int64_t piece = span.first; piece < span.end; piece++) {
        float sums[2 * MAX_HEAD_SIZE] = {0};
        int64_t first = piece * pieces->piece_rows;
        for (int64_t row = first; row < min_i64(first + pieces->piece_rows, pieces->op->forward.rows); row++)
            head_norm_backward_row(pieces, row, sums);
        memcpy(pieces->sums + (size_t)piece * piece_bytes(pieces), sums, piece_bytes(pieces));
    }
}

static void head_norm_backward(Backend *backend, const HeadNormBackward *op) {
    enum { SUM_MULTIPLE = 256 };
    Cpu *cpu = cpu_of(backend);
    Heads heads = op->forward.heads;
    HeadNormPieces pieces = {op, .sum_width = round_up(heads.size, SUM_MULTIPLE), .sums = (char *)cpu->partial_sums};
    int64_t most_pieces = (int64_t)(sizeof cpu->partial_sums / piece_bytes(&pieces));
    pieces.piece_rows = max_i64(8, divide_up(op->forward.rows, most_pieces));
    int64_t count = divide_up(op->forward.rows, pieces.piece_rows);
    cpu_run(backend, head_norm_backward_pieces, &pieces, count, 3 * pieces.piece_rows * heads_width(heads));
    for (int64_t piece = 0; piece < count; piece++) {
        float sums[2 * MAX_HEAD_SIZE];
        memcpy(sums, pieces.sums + (size_t)piece * piece_bytes(&pieces), piece_bytes(&pieces));
        if (op->query_weight_grad)
            add_rows(op->query_weight_grad, op->query_weight_grad, sums, heads.size);
        if (op->key_weight_grad)
            add_rows(op->key_weight_grad, op->key_weight_grad, sums + pieces.sum_width, heads.size);
    }
}
