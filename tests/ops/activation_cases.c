#include "tests/ops/trial.h"

typedef struct {
    int rows, width;
    ActivationKind kind;
    bool gated;
} Shape;

static double activate(ActivationKind kind, double x) {
    switch (kind) {
    case ACTIVATION_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / acos(-1)) * (x + 0.044715 * x * x * x)));
    case ACTIVATION_GELU:
        return x / 2 * erfc(-x / sqrt(2));
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case ACTIVATION_TANH:
        return tanh(x);
    default:
        return x < 0 ? 0 : x;
    }
}

// By differences, so that no derivative is written out twice. ReLU's is 0 at 0.
static double slope(ActivationKind kind, double x) {
    return kind == ACTIVATION_RELU ? x > 0 : (activate(kind, x + 1e-5) - activate(kind, x - 1e-5)) / 2e-5;
}

// The first row starts with values that overflow a careless exponential.
static Tensor *make_input(Trial *trial, const Shape *shape) {
    static const double extremes[] = {0.5, 0, 12, -12, 100, -100, 1e4, -1e4};
    Tensor *in = tensor_random(trial, "in", COMPUTE, shape->rows * shape->width * (1 + shape->gated), -5, 5);
    for (int i = 0; i < shape->width && i < (int)COUNT_OF(extremes); i++)
        in->values[i] = extremes[i];
    tensor_upload(trial, in);
    return in;
}

static int64_t input_index(const Shape *shape, int64_t i) {
    return shape->gated ? i + i / shape->width * shape->width : i;
}

static double value_error(ActivationKind kind, double x) {
    return 8 * FP32_ROUNDING * (kind == ACTIVATION_SIGMOID || kind == ACTIVATION_TANH ? 1 : fabs(x));
}

// A row of a gated input has `up` after the gate.
static void *up_of(const Trial *trial, const Shape *shape, const Tensor *in) {
    return shape->gated ? (char *)in->device + shape->width * dtype_size(trial->backend->dtype) : NULL;
}

static Activation pose(const Trial *trial, const Shape *shape, const Tensor *in) {
    int stride = shape->width * (1 + shape->gated);
    return (Activation){NULL,   in->device, up_of(trial, shape, in), shape->kind, shape->rows, shape->width,
                        stride, stride};
}

// A NaN must come through, or a run that has diverged would look healthy.
static void activation(Trial *trial, const void *context) {
    const Shape *shape = context;
    Tensor *in = make_input(trial, shape), *out = tensor_output(trial, "out", COMPUTE, shape->rows * shape->width);
    if (out->count > 1)
        in->values[input_index(shape, out->count - 1)] = NAN;
    tensor_upload(trial, in);
    Activation op = pose(trial, shape, in);
    op.out = out->device;
    trial->ops->activation(trial->backend, &op);
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < out->count; i++) {
        int64_t at = input_index(shape, i);
        double x = in->values[at], up = shape->gated ? in->values[at + shape->width] : 1;
        expect(out, i, activate(shape->kind, x) * up, value_error(shape->kind, x) * fabs(up));
    }
}

// Works in place when the number of rows is odd.
static void activation_backward(Trial *trial, const void *context) {
    const Shape *shape = context;
    Tensor *in = make_input(trial, shape);
    Tensor *d_out = tensor_random(trial, "d_out", COMPUTE, shape->rows * shape->width, -1, 1);
    Tensor *d_in = shape->rows % 2 ? in : tensor_output(trial, "d_in", COMPUTE, in->count);
    trial->ops->activation_backward(trial->backend, &(ActivationBackward){pose(trial, shape, in), d_in->device,
                                                                          up_of(trial, shape, d_in), d_out->device});
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < d_out->count; i++) {
        int64_t at = input_index(shape, i);
        double x = in->values[at], up = shape->gated ? in->values[at + shape->width] : 1, gradient = d_out->values[i];
        expect(d_in, at, gradient * up * slope(shape->kind, x), 128 * FP32_ROUNDING * fabs(gradient * up));
        if (shape->gated)
            expect(d_in, at + shape->width, gradient * activate(shape->kind, x),
                   value_error(shape->kind, x) * fabs(gradient));
    }
}

static void run_shape(Suite *suite, Shape shape) {
    static const char *const names[] = {"gelu_tanh", "gelu", "silu", "sigmoid", "tanh", "relu"};
    const char *gated = shape.gated ? " gated" : "";
    suite_run(suite, activation, &shape, "activation %s %dx%d%s", names[shape.kind], shape.rows, shape.width, gated);
    suite_run(suite, activation_backward, &shape, "activation_backward %s %dx%d%s", names[shape.kind], shape.rows,
              shape.width, gated);
}

void activation_cases(Suite *suite) {
    static const int sizes[][2] = {{1, 1}, {6, 37}, {5, 136}};
    for (ActivationKind kind = ACTIVATION_GELU_TANH; kind <= ACTIVATION_RELU; kind++)
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            for (int gated = 0; gated < 2; gated++)
                run_shape(suite, (Shape){sizes[i][0], sizes[i][1], kind, gated});
    if (suite_is_large(suite))
        run_shape(suite, (Shape){67, 1000, ACTIVATION_SILU, true});
}
