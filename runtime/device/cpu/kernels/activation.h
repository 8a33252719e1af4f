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

static void activate_rows(const void *context, Span span) {
    const Activation op = *(const Activation *)context;
    for (int64_t row = span.first; row < span.end; row++) {
        const float *in = (const float *)op.in + row * op.in_stride;
        float *out = (float *)op.out + row * op.width;
        for (int i = 0; i < op.width; i += LANES) {
            int count = op.width - i;
            Vector value = activate(op.kind, load_some(in + i, count)).value;
            if (op.up)
                value *= load_some((const float *)op.up + row * op.up_stride + i, count);
            store_some(out + i, value, count);
        }
    }
}

static void activation(Backend *backend, const Activation *op) {
    cpu_run(backend, activate_rows, op, op->rows, 2 * op->width);
}

static void activate_backward_rows(const void *context, Span span) {
    const ActivationBackward backward = *(const ActivationBackward *)context;
    const Activation op = backward.forward;
    for (int64_t row = span.first; row < span.end; row++) {
        const float *in = (const float *)op.in + row * op.in_stride;
        const float *d_out = (const float *)backward.d_out + row * op.width;
        float *d_in = (float *)backward.d_in + row * op.in_stride;
        for (int i = 0; i < op.width; i += LANES) {
            int count = op.width - i;
            ActivatedVector activated = activate(op.kind, load_some(in + i, count));
            Vector gradient = load_some(d_out + i, count);
            if (op.up) {
                Vector up = load_some((const float *)op.up + row * op.up_stride + i, count);
                store_some((float *)backward.d_up + row * op.up_stride + i, gradient * activated.value, count);
                gradient *= up;
            }
            store_some(d_in + i, gradient * activated.slope, count);
        }
    }
}

static void activation_backward(Backend *backend, const ActivationBackward *op) {
    cpu_run(backend, activate_backward_rows, op, op->forward.rows, 2 * op->forward.width);
}
