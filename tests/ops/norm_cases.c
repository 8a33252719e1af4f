#include "tests/ops/trial.h"

#define EPSILON 1e-3F

// `width` is the head size for the head norms.
typedef struct {
    int rows, width;
    NormKind kind;
    bool branch, in_place, frozen;
    float probability, offset;
    bool normalizes_values, lacks_keys; // for the head norms
} Shape;

typedef struct {
    double mean, reciprocal;
} Spread;

static Spread measure(const double *row, int width, NormKind kind) {
    double mean = 0, variance = 0;
    for (int i = 0; i < width && kind == NORM_LAYER; i++)
        mean += row[i] / width;
    for (int i = 0; i < width; i++)
        variance += (row[i] - mean) * (row[i] - mean) / width;
    return (Spread){mean, 1 / sqrt(variance + EPSILON)};
}

typedef struct {
    const Tensor *stored; // may be NULL
    double offset;
} Weights;

static double weight_at(Weights weights, int i) {
    return (weights.stored ? weights.stored->values[i] : 0) + weights.offset;
}

// With its offset, every weight lies within 2 of zero.
static Weights random_weights(Trial *trial, const char *name, const Shape *shape) {
    return (Weights){tensor_random(trial, name, COMPUTE, shape->width, -2 - shape->offset, 2 - shape->offset),
                     shape->offset};
}

static void expect_normalized(Tensor *out, int64_t at, const double *row, int width, Spread spread, Weights weights,
                              const Tensor *bias) {
    for (int i = 0; i < width; i++) {
        double wanted =
            (row[i] - spread.mean) * spread.reciprocal * weight_at(weights, i) + (bias ? bias->values[i] : 0);
        expect(out, at + i, wanted, 32 * FP32_ROUNDING * (1 + (fabs(row[i]) + fabs(spread.mean)) * spread.reciprocal));
    }
}

// The norm is that of the sum as it was stored. Rows lie off zero, which a careless variance would not survive.
static void norm(Trial *trial, const void *context) {
    const Shape *shape = context;
    int width = shape->width;
    Tensor *residual = tensor_random(trial, "residual", COMPUTE, shape->rows * width, 19, 21);
    Tensor *branch = tensor_random(trial, "branch", COMPUTE, residual->count, -1, 1);
    Weights weights = random_weights(trial, "weight", shape);
    Tensor *bias = shape->kind == NORM_LAYER ? tensor_random(trial, "bias", COMPUTE, width, -1, 1) : NULL;
    Tensor *sum = shape->in_place || !shape->branch ? residual : tensor_output(trial, "sum", COMPUTE, residual->count);
    Tensor *out = shape->in_place ? branch : tensor_output(trial, "out", COMPUTE, residual->count);
    Tensor *stats = tensor_output(trial, "stats", FLOAT, 2 * shape->rows);
    Dropout host, device = trial_dropout(trial, shape->probability, shape->rows, &host);
    trial->ops->norm(trial->backend, &(Norm){.out = out->device,
                                             .sum = shape->branch ? sum->device : NULL,
                                             .stats = stats->device,
                                             .residual = residual->device,
                                             .branch = shape->branch ? branch->device : NULL,
                                             .weight = weights.stored->device,
                                             .weight_offset = shape->offset,
                                             .bias = bias ? bias->device : NULL,
                                             .kind = shape->kind,
                                             .epsilon = EPSILON,
                                             .rows = shape->rows,
                                             .width = width,
                                             .dropout = device});
    if (!trial_finish(trial))
        return;
    for (int64_t row = 0, at = 0; row < shape->rows; row++, at += width) {
        for (int i = 0; i < width && shape->branch; i++)
            expect(sum, at + i, residual->values[at + i] + branch->values[at + i] * dropout_factor(host, row, 0, i),
                   32 * FP32_ROUNDING);
        Spread spread = measure(sum->got + at, width, shape->kind);
        expect(stats, 2 * row, spread.mean, 16 * FP32_ROUNDING * spread.mean);
        expect(stats, 2 * row + 1, spread.reciprocal, 16 * FP32_ROUNDING * spread.reciprocal);
        expect_normalized(out, at, sum->got + at, width, spread, weights, bias);
    }
}

// Makes a gradient that is added to: its wanted value starts as what it holds.
static Tensor *accumulator(Trial *trial, const char *name, int width, bool frozen) {
    Tensor *tensor = frozen ? NULL : tensor_random(trial, name, FLOAT, width, -1, 1);
    for (int i = 0; tensor && i < width; i++)
        expect(tensor, i, tensor->values[i], 4 * FP32_ROUNDING);
    return tensor;
}

static void expect_added(Tensor *tensor, int i, double term) {
    if (tensor)
        expect(tensor, i, tensor->wanted[i] + term, tensor->bounds[i] + 8 * FP32_ROUNDING * (1 + fabs(term)));
}

static void *device_or_null(const Tensor *tensor) {
    return tensor ? tensor->device : NULL;
}

typedef struct {
    const double *d_out, *input;
    Weights weights;
    int width;
    NormKind kind;
    Spread spread;
} Row;

static void expect_row_gradients(Tensor *d_input, int64_t at, bool accumulate, Tensor *weight_grad, Row row) {
    double shift = 0, slope = 0, reciprocal = row.spread.reciprocal;
    for (int i = 0; i < row.width; i++) {
        double normalized = (row.input[i] - row.spread.mean) * reciprocal,
               weighted = row.d_out[i] * weight_at(row.weights, i);
        shift += row.kind == NORM_LAYER ? weighted / row.width : 0;
        slope += weighted * normalized / row.width;
        expect_added(weight_grad, i, row.d_out[i] * normalized);
    }
    for (int i = 0; i < row.width; i++) {
        double normalized = (row.input[i] - row.spread.mean) * reciprocal;
        double gradient = (row.d_out[i] * weight_at(row.weights, i) - shift - normalized * slope) * reciprocal;
        expect(d_input, at + i, (accumulate ? d_input->values[at + i] : 0) + gradient,
               32 * FP32_ROUNDING * (1 + reciprocal));
    }
}

static Tensor *saved_stats(Trial *trial, const Shape *shape, const Tensor *input) {
    Tensor *stats = tensor_output(trial, "stats", FLOAT, 2 * shape->rows);
    for (int64_t row = 0; row < shape->rows; row++) {
        Spread spread = measure(input->values + row * shape->width, shape->width, shape->kind);
        stats->values[2 * row] = spread.mean;
        stats->values[2 * row + 1] = spread.reciprocal;
    }
    tensor_upload(trial, stats);
    return stats;
}

// A shape that works in place also accumulates. The branch may take the residual's gradient before or after rounding.
static void norm_backward(Trial *trial, const void *context) {
    const Shape *shape = context;
    int width = shape->width;
    Tensor *input = tensor_random(trial, "input", COMPUTE, shape->rows * width, -1, 2);
    Tensor *d_out = tensor_random(trial, "d_out", COMPUTE, input->count, -1, 1);
    Weights weights = random_weights(trial, "weight", shape);
    Tensor *stats = saved_stats(trial, shape, input);
    Tensor *d_residual = shape->in_place ? tensor_random(trial, "d_residual", COMPUTE, input->count, -1, 1)
                                         : tensor_output(trial, "d_residual", COMPUTE, input->count);
    Tensor *d_branch = shape->in_place ? d_out : tensor_output(trial, "d_branch", COMPUTE, input->count);
    Tensor *weight_grad = accumulator(trial, "weight_grad", width, shape->frozen);
    Tensor *bias_grad = accumulator(trial, "bias_grad", width, shape->frozen || shape->kind == NORM_RMS);
    Dropout host, device = trial_dropout(trial, shape->probability, shape->rows, &host);
    trial->ops->norm_backward(trial->backend, &(NormBackward){.d_residual = d_residual->device,
                                                              .d_branch = shape->branch ? d_branch->device : NULL,
                                                              .weight_grad = device_or_null(weight_grad),
                                                              .bias_grad = device_or_null(bias_grad),
                                                              .d_out = d_out->device,
                                                              .input = input->device,
                                                              .weight = weights.stored->device,
                                                              .weight_offset = shape->offset,
                                                              .stats = stats->device,
                                                              .kind = shape->kind,
                                                              .accumulate = shape->in_place,
                                                              .rows = shape->rows,
                                                              .width = width,
                                                              .dropout = device});
    if (!trial_finish(trial))
        return;
    for (int64_t row = 0, at = 0; row < shape->rows; row++, at += width) {
        Spread spread = {stats->values[2 * row], stats->values[2 * row + 1]};
        expect_row_gradients(d_residual, at, shape->in_place, weight_grad,
                             (Row){d_out->values + at, input->values + at, weights, width, shape->kind, spread});
        for (int i = 0; i < width; i++) {
            double factor = dropout_factor(host, row, 0, i), gradient = d_residual->wanted[at + i];
            expect_added(bias_grad, i, d_out->values[at + i]);
            if (shape->branch)
                expect(d_branch, at + i, gradient * factor,
                       factor * (d_residual->bounds[at + i] + 2 * trial_rounding(trial) * fabs(gradient)));
        }
    }
}

typedef struct {
    HeadNorm op;
    Tensor *qkv, *stats;
    Weights weights[3]; // of queries, keys and values
} HeadProblem;

static HeadProblem pose_heads(Trial *trial, const Shape *shape) {
    HeadProblem problem = {.op = {.epsilon = EPSILON,
                                  .weight_offset = shape->offset,
                                  .normalizes_values = shape->normalizes_values,
                                  .rows = shape->rows,
                                  .heads = {4, shape->lacks_keys ? 0 : 2, shape->width}}};
    HeadNorm *op = &problem.op;
    problem.qkv = tensor_random(trial, "qkv", COMPUTE, op->rows * (4 + 2 * op->heads.key_value) * shape->width, -1, 2);
    problem.stats = tensor_output(trial, "stats", FLOAT, op->rows * normalized_heads(op));
    problem.weights[0] = random_weights(trial, "query_weight", shape);
    problem.weights[1] = random_weights(trial, "key_weight", shape);
    problem.weights[2] = (Weights){NULL, 1};
    op->qkv = problem.qkv->device, op->stats = problem.stats->device;
    op->query_weight = problem.weights[0].stored->device;
    op->key_weight = shape->lacks_keys ? NULL : problem.weights[1].stored->device;
    return problem;
}

// Where the head of a statistic begins, and which kind it is.
static int64_t locate_head(const HeadNorm *op, int64_t statistic, int *kind) {
    Heads heads = op->heads;
    int64_t head = statistic % normalized_heads(op), row = statistic / normalized_heads(op);
    *kind = (head >= heads.query) + (head >= heads.query + heads.key_value);
    return (row * (heads.query + 2 * heads.key_value) + head) * heads.size;
}

static void head_norm(Trial *trial, const void *context) {
    HeadProblem problem = pose_heads(trial, context);
    const Tensor *qkv = problem.qkv;
    Tensor *out = tensor_output(trial, "out", COMPUTE, qkv->count);
    int size = problem.op.heads.size, kind;
    problem.op.out = out->device;
    trial->ops->head_norm(trial->backend, &problem.op);
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < qkv->count; i++)
        expect(out, i, qkv->values[i], 0);
    for (int64_t i = 0; i < problem.stats->count; i++) {
        int64_t at = locate_head(&problem.op, i, &kind);
        Spread spread = measure(qkv->values + at, size, NORM_RMS);
        expect(problem.stats, i, spread.reciprocal, 16 * FP32_ROUNDING * spread.reciprocal);
        expect_normalized(out, at, qkv->values + at, size, spread, problem.weights[kind], NULL);
    }
}

static void head_norm_backward(Trial *trial, const void *context) {
    const Shape *shape = context;
    HeadProblem problem = pose_heads(trial, shape);
    int size = shape->width, kind;
    Tensor *qkv = problem.qkv, *stats = problem.stats,
           *d_qkv = tensor_random(trial, "d_qkv", COMPUTE, qkv->count, -1, 1);
    Tensor *grads[] = {accumulator(trial, "query_weight_grad", size, shape->frozen),
                       accumulator(trial, "key_weight_grad", size, shape->frozen || shape->lacks_keys), NULL};
    for (int64_t i = 0; i < stats->count; i++)
        stats->values[i] = measure(qkv->values + locate_head(&problem.op, i, &kind), size, NORM_RMS).reciprocal;
    tensor_upload(trial, stats);
    trial->ops->head_norm_backward(
        trial->backend,
        &(HeadNormBackward){problem.op, d_qkv->device, device_or_null(grads[0]), device_or_null(grads[1])});
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < stats->count; i++) {
        int64_t at = locate_head(&problem.op, i, &kind);
        expect_row_gradients(d_qkv, at, false, grads[kind],
                             (Row){d_qkv->values + at, qkv->values + at, problem.weights[kind], size, NORM_RMS,
                                   (Spread){0, stats->values[i]}});
    }
}

static void run_head_norms(Suite *suite, Shape shape) {
    char name[100];
    snprintf(name, sizeof name, "%dx%d%s%s%s", shape.rows, shape.width, shape.offset > 0 ? " offset" : "",
             shape.normalizes_values ? " values" : "", shape.lacks_keys ? " without keys" : "");
    suite_run(suite, head_norm, &shape, "head_norm %s", name);
    suite_run(suite, head_norm_backward, &shape, "head_norm_backward %s", name);
}

static void run_norms(Suite *suite, Shape shape) {
    char name[100];
    snprintf(name, sizeof name, "%s %dx%d%s%s%s%s", shape.kind == NORM_RMS ? "rms" : "layer", shape.rows, shape.width,
             shape.branch ? " branch" : "", shape.in_place ? " in place" : "", shape.frozen ? " frozen" : "",
             shape.probability > 0 ? " dropout" : "");
    suite_run(suite, norm, &shape, "norm %s", name);
    suite_run(suite, norm_backward, &shape, "norm_backward %s", name);
}

void norm_cases(Suite *suite) {
    static const int sizes[][2] = {{1, 1}, {5, 37}, {9, 64}, {2, 1032}},
                     heads[][2] = {{1, 2}, {5, 22}, {11, 64}, {2, 256}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        int rows = sizes[i][0], width = sizes[i][1];
        for (NormKind kind = NORM_LAYER; kind <= NORM_RMS; kind++) {
            run_norms(suite, (Shape){.rows = rows, .width = width, .kind = kind});
            run_norms(suite, (Shape){rows, width, kind, .branch = true, .frozen = true, .offset = 1});
            run_norms(suite, (Shape){rows, width, kind, .branch = true, .in_place = true, .probability = 0.2F});
        }
        run_head_norms(suite, (Shape){.rows = heads[i][0], .width = heads[i][1], .frozen = i == 0});
    }
    run_head_norms(suite, (Shape){.rows = 5, .width = 22, .offset = 1, .normalizes_values = true});
    run_head_norms(suite, (Shape){.rows = 9, .width = 512, .normalizes_values = true});
    run_head_norms(suite, (Shape){.rows = 3, .width = 16, .normalizes_values = true, .lacks_keys = true});
    if (!suite_is_large(suite))
        return;
    run_norms(suite, (Shape){261, 515, NORM_LAYER, .branch = true, .in_place = true, .probability = 0.1F});
    run_norms(suite, (Shape){7, 8200, NORM_RMS, .branch = true});
    run_head_norms(suite, (Shape){.rows = 1101, .width = 10});
}
