// Activation functions, plain and gated.
#pragma once

#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/vector.h"

typedef struct {
    Vector value, slope;
} ActivatedVector;

INLINE ActivatedVector sigmoid_of(Vector x) {
    Vector value = 1 / (1 + exponential(-x));
    return (ActivatedVector){value, value * (1 - value)};
}

// tanh(x) is 2 sigmoid(2 x) - 1.
INLINE ActivatedVector tanh_of(Vector x) {
    ActivatedVector sigmoid = sigmoid_of(2 * x);
    return (ActivatedVector){2 * sigmoid.value - 1, 4 * sigmoid.slope};
}

// x * sigmoid(u), where u has the derivative `du`.
INLINE ActivatedVector times_sigmoid(Vector x, Vector u, Vector du) {
    Vector sigmoid = sigmoid_of(u).value, value = x * sigmoid;
    return (ActivatedVector){value, multiply_add(value * (1 - sigmoid), du, sigmoid)};
}

// (1 + tanh(v)) / 2 is sigmoid(2 v).
INLINE ActivatedVector gelu_tanh(Vector x) {
    const float linear = (float)(M_SQRT2 * M_2_SQRTPI), cubic = linear * 0.044715F;
    Vector square = x * x;
    return times_sigmoid(x, x * multiply_add(square, splat(cubic), splat(linear)),
                         multiply_add(square, splat(3 * cubic), splat(linear)));
}

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7.
INLINE ActivatedVector gelu(Vector x) {
    static const float coefficients[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
    Vector t = 1 / multiply_add(larger(-x, x), splat(0.3275911F * (float)M_SQRT1_2), splat(1));
    Vector series = splat(1.061405429F), bell = exponential(-0.5F * x * x);
    UNROLLED for (int i = 0; i < 4; i++) {
        series = multiply_add(series, t, splat(coefficients[i]));
    }
    Vector tail = 0.5F * series * t * bell, below = choose(x < 0, tail, 1 - tail);
    return (ActivatedVector){x * below, multiply_add(x * bell, splat((float)(M_2_SQRTPI * M_SQRT1_2 / 2)), below)};
}

INLINE ActivatedVector activate(ActivationKind kind, Vector x) {
    switch (kind) {
    case ACTIVATION_GELU_TANH:
        return gelu_tanh(x);
    case ACTIVATION_GELU:
        return gelu(x);
    case ACTIVATION_SILU:
        return times_sigmoid(x, x, splat(1));
    case ACTIVATION_SIGMOID:
        return sigmoid_of(x);
    case ACTIVATION_TANH:
        return tanh_of(x);
    default:
        return (ActivatedVector){larger(splat(0), x), choose(x > 0, splat(1), splat(0))};
    }
}

// Where a row lies in each matrix. Forward has no gradients, and backward no output.
typedef struct {
    const float *in, *up, *d_out;
    float *out, *d_in, *d_up;
} ActivationRow;

INLINE void activate_vector(ActivationRow row, int at, int count, ActivationKind kind, bool backward) {
    ActivatedVector activated = activate(kind, load_some(row.in + at, count));
    if (!backward) {
        store_some(row.out + at, row.up ? activated.value * load_some(row.up + at, count) : activated.value, count);
        return;
    }
    Vector gradient = load_some(row.d_out + at, count);
    if (row.up) {
        Vector up = load_some(row.up + at, count);
        store_some(row.d_up + at, gradient * activated.value, count);
        gradient *= up;
    }
    store_some(row.d_in + at, gradient * activated.slope, count);
}

INLINE void activate_whole_vectors(ActivationRow row, int width, ActivationKind kind, bool backward) {
    for (int at = 0; at < width; at += LANES)
        activate_vector(row, at, LANES, kind, backward);
}

// The usual kinds get loops of their own, with no choice to make for each vector.
INLINE void activate_row(ActivationRow row, int width, ActivationKind kind, bool backward) {
    int done = width / LANES * LANES;
    if (kind == ACTIVATION_SILU)
        activate_whole_vectors(row, done, ACTIVATION_SILU, backward);
    else if (kind == ACTIVATION_GELU_TANH)
        activate_whole_vectors(row, done, ACTIVATION_GELU_TANH, backward);
    else
        done = 0;
    for (int at = done; at < width; at += LANES)
        activate_vector(row, at, width - at, kind, backward);
}

static ActivationRow inputs_at(const Activation *op, int64_t row) {
    return (ActivationRow){.in = (const float *)op->in + row * op->in_stride,
                           .up = op->up ? (const float *)op->up + row * op->up_stride : NULL};
}

static void activate_rows(const void *context, Span span) {
    const Activation *op = context;
    for (int64_t i = span.first; i < span.end; i++) {
        ActivationRow row = inputs_at(op, i);
        row.out = (float *)op->out + i * op->width;
        activate_row(row, op->width, op->kind, false);
    }
}

static void activation(Backend *backend, const Activation *op) {
    cpu_run(backend, activate_rows, op, op->rows, 2 * op->width);
}

static void activate_backward_rows(const void *context, Span span) {
    const ActivationBackward *op = context;
    const Activation *forward = &op->forward;
    for (int64_t i = span.first; i < span.end; i++) {
        ActivationRow row = inputs_at(forward, i);
        row.d_out = (const float *)op->d_out + i * forward->width;
        row.d_in = (float *)op->d_in + i * forward->in_stride;
        row.d_up = row.up ? (float *)op->d_up + i * forward->up_stride : NULL;
        activate_row(row, forward->width, forward->kind, true);
    }
}

static void activation_backward(Backend *backend, const ActivationBackward *op) {
    cpu_run(backend, activate_backward_rows, op, op->forward.rows, 2 * op->forward.width);
}
