// Passes over all the weights: sums and AdamW.
#pragma once

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/vector.h"

// These passes are as fast as memory. The processor's own prefetching starts afresh at each small page, so they
// fetch that far ahead themselves.
enum { PIECE = 1 << 16, AHEAD = 1024 };

typedef struct {
    const float *values;
    int64_t count, piece;
    bool squared;
    double *sums;
} Summation;

typedef float HalfVector __attribute__((vector_size(LANES * 2), aligned(4), may_alias));
typedef double Doubles __attribute__((vector_size(LANES * 4)));

INLINE double sum_piece(const float *values, int64_t count, bool squared) {
    enum { CHAINS = 4, WIDTH = LANES / 2 };
    Doubles chains[CHAINS] = {0};
    int64_t i = 0;
    for (; i + CHAINS * WIDTH <= count; i += CHAINS * WIDTH) {
        UNROLLED for (int line = 0; line < CHAINS * WIDTH; line += LINE) {
            fetch(values + i + line + AHEAD);
        }
        UNROLLED for (int chain = 0; chain < CHAINS; chain++) {
            Doubles wide = __builtin_convertvector(*(const HalfVector *)(values + i + chain * WIDTH), Doubles);
            chains[chain] += squared ? wide * wide : wide;
        }
    }
    Doubles lanes = (chains[0] + chains[1]) + (chains[2] + chains[3]);
    double total = 0;
    for (int lane = 0; lane < WIDTH; lane++)
        total += lanes[lane];
    for (; i < count; i++)
        total += squared ? (double)values[i] * values[i] : values[i];
    return total;
}

static void sum_pieces(const void *context, Span span) {
    const Summation *op = context;
    for (int64_t piece = span.first; piece < span.end; piece++) {
        const float *values = op->values + piece * op->piece;
        int64_t count = min_i64(op->piece, op->count - piece * op->piece);
        op->sums[piece] = op->squared ? sum_piece(values, count, true) : sum_piece(values, count, false);
    }
}

static double sum_values(Backend *backend, const float *values, int64_t count, bool squared) {
    Summation op = {values, count, max_i64(PIECE, divide_up(count, CPU_PARTIAL_SUMS)), squared,
                    cpu_of(backend)->partial_sums};
    int64_t pieces = divide_up(count, op.piece);
    cpu_run(backend, sum_pieces, &op, pieces, op.piece);
    double total = 0;
    for (int64_t piece = 0; piece < pieces; piece++)
        total += op.sums[piece];
    return total;
}

static void sum(Backend *backend, double *total, const float *values, int64_t count) {
    *total += sum_values(backend, values, count, false);
}

static void sum_squares(Backend *backend, double *total, const float *values, int64_t count) {
    *total += sum_values(backend, values, count, true);
}

static void adamw_pieces(const void *context, Span span) {
    const AdamW op = *(const AdamW *)context;
    int64_t end = min_i64(span.end * PIECE, op.count);
    for (int64_t i = span.first * PIECE; i < end; i += LANES) {
        int64_t count = end - i;
        fetch(op.grads + i + AHEAD);
        fetch(op.first + i + AHEAD);
        fetch(op.second + i + AHEAD);
        fetch(op.master + i + AHEAD);
        Vector gradient = load_some(op.grads + i, count) * op.grad_scale;
        Vector first = load_some(op.first + i, count) * op.beta1 + gradient * op.one_minus_beta1;
        Vector second = load_some(op.second + i, count) * op.beta2 + gradient * gradient * op.one_minus_beta2;
        Vector step = op.step_size * first / (square_root(second) * (1 / op.second_correction) + op.epsilon);
        Vector weight = load_some(op.master + i, count) * op.decay - step;
        store_some(op.first + i, first, count);
        store_some(op.second + i, second, count);
        store_some(op.master + i, weight, count);
        store_some(op.grads + i, splat(0), count);
    }
}

static void adamw(Backend *backend, const AdamW *op) {
    cpu_run(backend, adamw_pieces, op, divide_up(op->count, PIECE), 4 * PIECE);
}
