#include "tests/ops/trial.h"

typedef struct {
    int rows, vocabulary, stride;
    bool backward;
    double poison; // if not 0, the first logit of the last row, whose loss must then not be finite
    float cap, smoothing;
    bool weighted;
} Shape;

#define SCALE 0.37F

// Row 0 has a tie for the largest logit, and row 1 lies far above zero. The padding is larger than any of them.
static Tensor *make_logits(Trial *trial, const Shape *shape) {
    Tensor *logits = tensor_random(trial, "logits", COMPUTE, (int64_t)shape->rows * shape->stride, -8, 8);
    for (int64_t i = 0; i < logits->count; i++)
        logits->values[i] += i % shape->stride >= shape->vocabulary ? 500 : i / shape->stride == 1 ? 200 : 0;
    logits->values[shape->vocabulary / 3] = logits->values[shape->vocabulary - 1] = 9;
    if (shape->poison != 0)
        logits->values[logits->count - shape->stride] = shape->poison;
    tensor_upload(trial, logits);
    return logits;
}

static double capped(const Shape *shape, double logit) {
    return shape->cap > 0 ? shape->cap * tanh(logit / shape->cap) : logit;
}

static void expect_row(const Shape *shape, int64_t row, int label, double weight, Tensor *logits, Tensor *losses,
                       Tensor *predicted) {
    const double *values = logits->values + row * shape->stride;
    int best = 0;
    double total = 0, wanted = 0, elsewhere = (double)shape->smoothing / shape->vocabulary;
    for (int i = 0; i < shape->vocabulary; i++)
        best = values[i] > values[best] ? i : best;
    double peak = capped(shape, values[best]), tolerance = 4 * FP32_ROUNDING * (16 + fabs(peak) + 2 * shape->cap);
    for (int i = 0; i < shape->vocabulary; i++) {
        total += exp(capped(shape, values[i]) - peak);
        wanted += (elsewhere + (i == label) * (1 - (double)shape->smoothing)) * capped(shape, values[i]);
    }
    double loss = log(total) + peak - wanted, scale = SCALE * weight;
    expect(losses, row, weight * loss, fabs(weight) * tolerance);
    if (predicted)
        expect(predicted, row, best, 0);
    for (int i = 0; i < shape->stride && shape->backward; i++) {
        bool real = i < shape->vocabulary;
        double probability = real ? exp(capped(shape, values[i]) - peak) / total : 0;
        double target = real * elsewhere + (i == label) * (1 - (double)shape->smoothing);
        double slope = shape->cap > 0 ? pow(cosh(values[i] / shape->cap), -2) : 1;
        double roundings = (shape->cap > 0 ? 16 : 2) + (shape->smoothing > 0 ? 4 : 0);
        expect(logits, row * shape->stride + i, scale * (probability - target) * slope,
               fabs(scale) * (tolerance * probability + roundings * FP32_ROUNDING * target));
    }
}

static void cross_entropy(Trial *trial, const void *context) {
    const Shape *shape = context;
    Tensor *logits = make_logits(trial, shape), *losses = tensor_output(trial, "losses", FLOAT, shape->rows);
    Tensor *labels = tensor_random(trial, "labels", INT32, shape->rows, 0, shape->vocabulary);
    Tensor *weights = shape->weighted ? tensor_random(trial, "weights", FLOAT, shape->rows, -2, 2) : NULL;
    Tensor *predicted = shape->poison != 0 || (shape->cap > 0 && shape->rows > 1)
                            ? NULL
                            : tensor_output(trial, "predicted", INT32, shape->rows);
    trial->ops->cross_entropy(trial->backend, &(CrossEntropy){.logits = logits->device,
                                                              .losses = losses->device,
                                                              .predicted = predicted ? predicted->device : NULL,
                                                              .labels = labels->device,
                                                              .backward = shape->backward,
                                                              .scale = SCALE,
                                                              .weights = weights ? weights->device : NULL,
                                                              .smoothing = shape->smoothing,
                                                              .cap = shape->cap,
                                                              .rows = shape->rows,
                                                              .vocabulary = shape->vocabulary,
                                                              .stride = shape->stride});
    if (!trial_finish(trial))
        return;
    for (int64_t row = 0; row < shape->rows; row++)
        expect_row(shape, row, (int)labels->values[row], weights ? weights->values[row] : 1, logits, losses, predicted);
}

static void run_shape(Suite *suite, Shape shape) {
    suite_run(suite, cross_entropy, &shape, "cross_entropy %dx%d in %d%s%s%s%s%s", shape.rows, shape.vocabulary,
              shape.stride, shape.backward ? " backward" : "", shape.cap > 0 ? " capped" : "",
              shape.smoothing > 0 ? " smoothed" : "", shape.weighted ? " weighted" : "",
              shape.poison != 0 ? isnan(shape.poison) ? " NaN" : " infinity" : "");
}

void loss_cases(Suite *suite) {
    static const int sizes[][3] = {{1, 1, 1},     {3, 2, 64},      {5, 37, 37},
                                   {4, 257, 320}, {2, 4099, 4104}, {3, 50257, 50304}};
    for (size_t i = 0; i < COUNT_OF(sizes) - !suite_is_large(suite); i++)
        for (int backward = 0; backward < 2; backward++)
            run_shape(suite, (Shape){sizes[i][0], sizes[i][1], sizes[i][2], .backward = backward});
    run_shape(suite, (Shape){3, 70, 72, .poison = NAN});
    run_shape(suite, (Shape){3, 70, 72, .poison = INFINITY});
    run_shape(suite, (Shape){3, 70, 72, .poison = NAN, .cap = 5});
    run_shape(suite, (Shape){1, 37, 37, .cap = 5});
    run_shape(suite, (Shape){5, 37, 37, true, .cap = 5});
    run_shape(suite, (Shape){4, 257, 320, true, .cap = 30});
    run_shape(suite, (Shape){5, 37, 37, true, .weighted = true});
    run_shape(suite, (Shape){4, 257, 320, true, .cap = 30, .weighted = true});
    run_shape(suite, (Shape){3, 3, 64, .smoothing = 0.2F});
    run_shape(suite, (Shape){2, 4099, 4104, true, .smoothing = 0.1F});
    run_shape(suite, (Shape){5, 37, 37, true, .cap = 5, .smoothing = 0.3F});
}
