#include "tests/ops/trial.h"

typedef struct {
    int64_t count;
    double middle; // if not 0, one of the values
} Shape;

static void sums(Trial *trial, const void *context) {
    const Shape *shape = context;
    Tensor *values = tensor_random(trial, "values", FLOAT, shape->count, -1, 2);
    Tensor *total = tensor_random(trial, "total", DOUBLE, 1, 3, 4);
    Tensor *squares = tensor_random(trial, "total of squares", DOUBLE, 1, 3, 4);
    if (shape->middle != 0)
        values->values[shape->count / 2] = shape->middle;
    tensor_upload(trial, values);
    trial->ops->sum(trial->backend, total->device, values->device, shape->count);
    trial->ops->sum_squares(trial->backend, squares->device, values->device, shape->count);
    if (!trial_finish(trial))
        return;
    double sum = total->values[0], sum_squares = squares->values[0];
    for (int64_t i = 0; i < shape->count; i++) {
        sum += values->values[i];
        sum_squares += values->values[i] * values->values[i];
    }
    expect(total, 0, isfinite(sum) ? sum : NAN, 4 * FP32_ROUNDING * (double)shape->count);
    expect(squares, 0, isfinite(sum_squares) ? sum_squares : NAN, 4 * FP32_ROUNDING * sum_squares);
}

// The first element has never had a gradient, as with the embedding of a token that was not seen.
static void adamw(Trial *trial, const void *context) {
    int64_t count = ((const Shape *)context)->count;
    Tensor *master = tensor_random(trial, "master", FLOAT, count, -1, 1);
    Tensor *weights = trial->backend->dtype == DTYPE_F32 ? master : tensor_output(trial, "weights", COMPUTE, count);
    Tensor *grads = tensor_random(trial, "grads", FLOAT, count, -1, 1);
    Tensor *first = tensor_random(trial, "first", FLOAT, count, -1, 1);
    Tensor *second = tensor_random(trial, "second", FLOAT, count, 0, 1);
    Tensor *state[] = {grads, first, second};
    for (size_t i = 0; i < COUNT_OF(state) && count > 1; i++) {
        state[i]->values[0] = 0;
        tensor_upload(trial, state[i]);
    }
    AdamW op = {weights->device,
                master->device,
                grads->device,
                first->device,
                second->device,
                count,
                .grad_scale = 0.6F,
                .decay = 0.97F,
                .step_size = 0.05F,
                .second_correction = 0.3F,
                .epsilon = 0.01F,
                .beta1 = 0.9F,
                .beta2 = 0.999F,
                .one_minus_beta1 = 0.1F,
                .one_minus_beta2 = 0.001F};
    trial->ops->adamw(trial->backend, &op);
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < count; i++) {
        double gradient = grads->values[i] * op.grad_scale;
        double mean = op.beta1 * first->values[i] + op.one_minus_beta1 * gradient;
        double square = op.beta2 * second->values[i] + op.one_minus_beta2 * gradient * gradient;
        double rate = op.step_size / (sqrt(square) / op.second_correction + op.epsilon);
        expect(first, i, mean, 4 * FP32_ROUNDING);
        expect(second, i, square, 8 * FP32_ROUNDING * square);
        expect(weights, i, master->got[i], 0);
        expect(master, i, master->values[i] * op.decay - rate * mean, FP32_ROUNDING * (2 + 16 * rate));
        expect(grads, i, 0, 0);
    }
}

void optimizer_cases(Suite *suite) {
    static const int64_t counts[] = {1, 37, 1024, 4103, 140001};
    for (size_t i = 0; i < COUNT_OF(counts) - !suite_is_large(suite); i++) {
        suite_run(suite, sums, &(Shape){counts[i], 0}, "sum and sum_squares %lld", (long long)counts[i]);
        suite_run(suite, adamw, &(Shape){counts[i], 0}, "adamw %lld", (long long)counts[i]);
    }
    suite_run(suite, sums, &(Shape){301, NAN}, "sum and sum_squares with a NaN");
    suite_run(suite, sums, &(Shape){301, -INFINITY}, "sum and sum_squares with an infinity");
}
