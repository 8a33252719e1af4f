#include <stdlib.h>

#include "tests/ops/pieces.h"

typedef struct {
    int lengths[6]; // until a zero
    int width, gap; // the gap is between the rows of `in`
    int taps;
    ActivationKind kind; // SiLU or ReLU
    bool frozen;
} Shape;

typedef struct {
    Convolution op;
    Tensor *in, *weight, *positions;
} Inputs;

// A sum, and the sum of its terms' sizes.
typedef struct {
    double value, size;
} Total;

static void add_term(Total *total, double term, double size) {
    total->value += term;
    total->size += fabs(size);
}

static int count_rows(const Shape *shape) {
    int rows = 0;
    for (const int *length = shape->lengths; *length; length++)
        rows += *length;
    return rows;
}

static Inputs make_inputs(Trial *trial, const Shape *shape) {
    int rows = count_rows(shape), stride = shape->width + shape->gap;
    Tensor *in = tensor_random(trial, "in", COMPUTE, rows * stride - shape->gap, -2, 2);
    Tensor *weight = tensor_random(trial, "weight", COMPUTE, shape->width * shape->taps, -1, 1);
    Tensor *positions = tensor_output(trial, "positions", INT32, rows);
    for (int64_t i = 0; i < in->count; i++)
        if (i % stride >= shape->width)
            in->values[i] = NAN;
    for (int example = 0, row = 0; shape->lengths[example]; example++)
        for (int position = 0; position < shape->lengths[example]; position++)
            positions->values[row++] = position;
    tensor_upload(trial, in);
    tensor_upload(trial, positions);
    return (Inputs){
        {NULL, in->device, weight->device, positions->device, shape->kind, rows, shape->width, stride, shape->taps},
        in,
        weight,
        positions};
}

// Where in `in` a tap reads, or -1 if that is before the example.
static int64_t tapped(const Inputs *inputs, int row, int column, int tap) {
    int lag = inputs->op.taps - 1 - tap;
    return lag > inputs->positions->values[row] ? -1 : (int64_t)(row - lag) * inputs->op.in_stride + column;
}

static Total sum_taps(const Inputs *inputs, int row, int column) {
    Total sum = {0};
    for (int tap = 0; tap < inputs->op.taps; tap++) {
        int64_t at = tapped(inputs, row, column, tap);
        double term = at < 0 ? 0 : inputs->in->values[at] * inputs->weight->values[column * inputs->op.taps + tap];
        add_term(&sum, term, term);
    }
    return sum;
}

// Both activations are x times this.
static double gate(ActivationKind kind, double x) {
    return kind == ACTIVATION_RELU ? x > 0 : 1 / (1 + exp(-x));
}

static void convolve_in_pieces(Trial *trial, const Shape *shape, Convolution whole) {
    Passes passes = passes_plan(trial, shape->lengths);
    CachedConvolution op = {whole, .history = passes_cache(&passes, COMPUTE, whole.taps * whole.width)};
    while (passes_next(&passes)) {
        op.pieces = passes.pieces;
        op.convolution.out = passes_rows(&passes, whole.out, whole.width);
        op.convolution.in = passes_rows(&passes, whole.in, whole.in_stride);
        op.convolution.positions = op.pieces.positions;
        op.convolution.rows = op.pieces.rows;
        trial->ops->cached_convolution(trial->backend, &op);
    }
}

static void check_forward(Trial *trial, const Shape *shape, bool is_cached) {
    Inputs inputs = make_inputs(trial, shape);
    Tensor *out = tensor_output(trial, "out", COMPUTE, inputs.op.rows * shape->width);
    inputs.op.out = out->device;
    if (is_cached)
        convolve_in_pieces(trial, shape, inputs.op);
    else
        trial->ops->convolution(trial->backend, &inputs.op);
    if (!trial_finish(trial))
        return;
    for (int i = 0; i < out->count; i++) {
        Total sum = sum_taps(&inputs, i / shape->width, i % shape->width);
        expect(out, i, sum.value * gate(shape->kind, sum.value), (8 + shape->taps) * FP32_ROUNDING * sum.size);
    }
}

static void convolution(Trial *trial, const void *shape) {
    check_forward(trial, shape, false);
}

static void cached_convolution(Trial *trial, const void *shape) {
    check_forward(trial, shape, true);
}

static void differentiate(const Inputs *inputs, const Tensor *d_out, Total *d_in, Total *d_weight) {
    const Convolution *op = &inputs->op;
    for (int i = 0; i < d_out->count; i++) {
        int row = i / op->width, column = i % op->width;
        double x = sum_taps(inputs, row, column).value, share = gate(op->kind, x);
        double slope = share + x * share * (1 - share);
        for (int tap = 0; tap < op->taps; tap++) {
            int64_t at = tapped(inputs, row, column, tap), which = column * op->taps + tap;
            if (at < 0)
                continue;
            double by_weight = d_out->values[i] * inputs->weight->values[which];
            double by_input = d_out->values[i] * inputs->in->values[at];
            add_term(&d_in[at], slope * by_weight, by_weight);
            add_term(&d_weight[which], slope * by_input, by_input);
        }
    }
}

// The gradient before the activation may be rounded to the compute type, in `d_out`.
static void convolution_backward(Trial *trial, const void *context) {
    const Shape *shape = context;
    Inputs inputs = make_inputs(trial, shape);
    Tensor *d_out = tensor_random(trial, "d_out", COMPUTE, inputs.op.rows * shape->width, -1, 1);
    Tensor *d_in = tensor_random(trial, "d_in", COMPUTE, inputs.in->count, 50, 60);
    Tensor *weight_grad = tensor_random(trial, "weight_grad", FLOAT, inputs.weight->count, -1, 1);
    d_out->scratch = true;
    trial->ops->convolution_backward(
        trial->backend,
        &(ConvolutionBackward){inputs.op, d_in->device, shape->frozen ? NULL : weight_grad->device, d_out->device});
    if (!trial_finish(trial))
        return;
    Total *of_in = checked_calloc(d_in->count + weight_grad->count, sizeof *of_in), *of_weight = of_in + d_in->count;
    differentiate(&inputs, d_out, of_in, of_weight);
    double error = 32 * FP32_ROUNDING + 1.1 * trial_rounding(trial);
    for (int64_t i = 0; i < d_in->count; i++)
        if (i % inputs.op.in_stride < shape->width)
            expect(d_in, i, of_in[i].value, error * of_in[i].size);
    for (int64_t i = 0; i < weight_grad->count && !shape->frozen; i++)
        expect(weight_grad, i, weight_grad->values[i] + of_weight[i].value, error * of_weight[i].size);
    free(of_in);
}

static void run_shape(Suite *suite, Shape shape) {
    int rows = count_rows(&shape);
    suite_run(suite, convolution, &shape, "convolution %dx%d, %d taps", rows, shape.width, shape.taps);
    suite_run(suite, cached_convolution, &shape, "cached_convolution %dx%d, %d taps", rows, shape.width, shape.taps);
    suite_run(suite, convolution_backward, &shape, "convolution_backward %dx%d, %d taps", rows, shape.width,
              shape.taps);
}

void convolution_cases(Suite *suite) {
    run_shape(suite, (Shape){{1}, 1, 0, 1, ACTIVATION_SILU, false});
    run_shape(suite, (Shape){{5, 1, 2, 59, 70}, 37, 3, 4, ACTIVATION_SILU, false});
    run_shape(suite, (Shape){{3, 13}, 264, 16, MAX_CONVOLUTION_TAPS, ACTIVATION_SILU, false});
    run_shape(suite, (Shape){{9, 1, 4}, 24, 1, 3, ACTIVATION_RELU, true});
    if (suite_is_large(suite))
        run_shape(suite, (Shape){{130, 1, 33}, 520, 8, 4, ACTIVATION_SILU, false});
}
