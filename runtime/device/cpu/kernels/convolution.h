// The causal convolution of each column with its own few taps, in strips of columns.
#pragma once

#include "runtime/device/cpu/kernels/activation.h"
#include "runtime/device/cpu/kernels/tile.h"

enum { CONVOLVED_COLUMNS = 256, CONVOLVED_ROWS = 64 };

typedef struct {
    float weights[MAX_CONVOLUTION_TAPS][CONVOLVED_COLUMNS], sums[MAX_CONVOLUTION_TAPS][CONVOLVED_COLUMNS];
    int first, columns;
} TapStrip;
_Static_assert(sizeof(TapStrip) <= CPU_SCRATCH_BYTES, "a thread's scratch holds a strip");

static void load_tap_strip(TapStrip *strip, const Convolution *op, int64_t number) {
    strip->first = (int)number * CONVOLVED_COLUMNS;
    strip->columns = (int)min_i64(CONVOLVED_COLUMNS, op->width - strip->first);
    transpose_padded(strip->weights[0], CONVOLVED_COLUMNS, (const float *)op->weight + strip->first * op->taps,
                     op->taps, strip->columns, op->taps);
}

// Earlier taps would reach back past the example's start.
INLINE int first_tap(const Convolution *op, int64_t row) {
    return (int)max_i64(0, op->taps - 1 - op->positions[row]);
}

INLINE int64_t tapped_offset(const Convolution *op, int64_t row, int tap) {
    return (row - (op->taps - 1 - tap)) * op->in_stride;
}

// A vector of a row, from column `i` of the strip.
INLINE ActivatedVector convolve(const Convolution *op, const TapStrip *strip, int64_t row, int from_tap, int i) {
    const float *in = (const float *)op->in + strip->first + i;
    Vector sum = splat(0);
    for (int tap = from_tap; tap < op->taps; tap++)
        sum = multiply_add(load_some(in + tapped_offset(op, row, tap), strip->columns - i),
                           load(strip->weights[tap] + i), sum);
    return activate(op->kind, sum);
}

// The processor's own guesses do not follow a strip from one row to the next.
INLINE void fetch_rows_ahead(const float *address, int64_t stride) {
    enum { ROWS_AHEAD = 4 };
    fetch(address + ROWS_AHEAD * stride);
}

static void convolve_patches(const void *context, Span span) {
    const Convolution op = *(const Convolution *)context;
    TapStrip *strip = span.scratch;
    int64_t strips = divide_up(op.width, CONVOLVED_COLUMNS);
    for (int64_t patch = span.first; patch < span.end; patch++) {
        load_tap_strip(strip, &op, patch % strips);
        int64_t first_row = patch / strips * CONVOLVED_ROWS;
        for (int64_t row = first_row; row < min_i64(first_row + CONVOLVED_ROWS, op.rows); row++) {
            float *out = (float *)op.out + row * op.width + strip->first;
            for (int i = 0, from_tap = first_tap(&op, row); i < strip->columns; i += LANES) {
                fetch_rows_ahead((const float *)op.in + row * op.in_stride + strip->first + i, op.in_stride);
                fetch_rows_ahead(out + i, op.width);
                store_some(out + i, convolve(&op, strip, row, from_tap, i).value, strip->columns - i);
            }
        }
    }
}

static void convolution(Backend *backend, const Convolution *op) {
    cpu_run(backend, convolve_patches, op,
            divide_up(op->rows, CONVOLVED_ROWS) * divide_up(op->width, CONVOLVED_COLUMNS),
            2 * CONVOLVED_ROWS * min_i64(CONVOLVED_COLUMNS, op->width));
}

// Starts this row of `d_in` and adds to the earlier ones, so rows must come in order.
INLINE void differentiate_taps(const ConvolutionBackward *backward, TapStrip *strip, int64_t row) {
    const Convolution *op = &backward->forward;
    const float *d_out = (const float *)backward->d_out + row * op->width + strip->first;
    for (int i = 0, from_tap = first_tap(op, row); i < strip->columns; i += LANES) {
        int count = strip->columns - i;
        const float *in = (const float *)op->in + strip->first + i;
        float *d_in = (float *)backward->d_in + strip->first + i;
        fetch_rows_ahead(d_out + i, op->width);
        fetch_rows_ahead(in + row * op->in_stride, op->in_stride);
        fetch_rows_ahead(d_in + row * op->in_stride, op->in_stride);
        Vector d_sum = load_some(d_out + i, count) * convolve(op, strip, row, from_tap, i).slope;
        for (int tap = from_tap; tap < op->taps; tap++) {
            int64_t at = tapped_offset(op, row, tap);
            Vector before = tap < op->taps - 1 ? load_some(d_in + at, count) : splat(0);
            store_some(d_in + at, multiply_add(d_sum, load(strip->weights[tap] + i), before), count);
            store(strip->sums[tap] + i, multiply_add(d_sum, load_some(in + at, count), load(strip->sums[tap] + i)));
        }
    }
}

static void differentiate_tap_strips(const void *context, Span span) {
    const ConvolutionBackward op = *(const ConvolutionBackward *)context;
    TapStrip *strip = span.scratch;
    for (int64_t number = span.first; number < span.end; number++) {
        load_tap_strip(strip, &op.forward, number);
        memset(strip->sums, 0, sizeof strip->sums);
        for (int64_t row = 0; row < op.forward.rows; row++)
            differentiate_taps(&op, strip, row);
        for (int i = 0; op.weight_grad && i < strip->columns; i++)
            for (int tap = 0; tap < op.forward.taps; tap++)
                op.weight_grad[(strip->first + i) * op.forward.taps + tap] += strip->sums[tap][i];
    }
}

static void convolution_backward(Backend *backend, const ConvolutionBackward *op) {
    cpu_run(backend, differentiate_tap_strips, op, divide_up(op->forward.width, CONVOLVED_COLUMNS),
            3 * min_i64(CONVOLVED_COLUMNS, op->forward.width) * op->forward.rows);
}
