#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "tests/ops/pieces.h"

typedef struct {
    Heads heads;
    int lengths[6]; // up to the first 0
    int window;
    bool bidirectional;
    float probability;
    bool sharp; // scores far beyond what an exponential can take without its maximum subtracted
    bool large;
} Shape;

typedef struct {
    Attention op;
    Dropout dropout; // the host's
    Tensor *qkv, *starts, *out, *log_sum_exp;
    Tensor *d_out, *d_qkv; // NULL in the forward case
    double *weights;       // one query's softmax, by the key's row
    double tolerance;      // relative to the size of a sum's terms
} Problem;

// One query of one head, and the rows first .. last that it sees.
typedef struct {
    int start, first, last, row, head;
    int64_t stride, at, out_at, key_column, value_column;
} Query;

// Fills `weights`, and returns the log of the sum of the exponentials.
static double softmax(const Problem *problem, Query query) {
    const double *qkv = problem->qkv->values;
    double *weights = problem->weights, peak = -INFINITY, total = 0;
    for (int key = query.first; key <= query.last; key++) {
        weights[key] = problem->op.scale *
                       dot(qkv + query.at, qkv + key * query.stride + query.key_column, problem->op.heads.size);
        peak = fmax(peak, weights[key]);
    }
    for (int key = query.first; key <= query.last; key++)
        total += weights[key] = exp(weights[key] - peak);
    for (int key = query.first; key <= query.last; key++)
        weights[key] /= total;
    return peak + log(total);
}

static void start_sums(Tensor *tensor) {
    for (int64_t i = 0; i < tensor->count; i++)
        expect(tensor, i, 0, 0);
}

// Adds factor * row to the wanted values, where the factor may be off by `error`.
static void expect_added(Tensor *tensor, int64_t at, const double *row, int size, double factor, double error) {
    for (int i = 0; i < size; i++) {
        tensor->wanted[at + i] += factor * row[i];
        tensor->bounds[at + i] += error * fabs(row[i]);
    }
}

static void expect_forward(const Problem *problem, Query query) {
    double log_sum_exp = softmax(problem, query);
    expect(problem->log_sum_exp, query.row * problem->op.heads.query + query.head, log_sum_exp,
           32 * FP32_ROUNDING * (problem->op.scale * problem->op.heads.size + fabs(log_sum_exp)));
    for (int key = query.first; key <= query.last; key++) {
        double weight =
            problem->weights[key] * dropout_factor(problem->dropout, query.row, query.head, key - query.start);
        expect_added(problem->out, query.out_at, problem->qkv->values + key * query.stride + query.value_column,
                     problem->op.heads.size, weight, problem->tolerance * (weight + 0x1p-14));
    }
}

// Like the operation, this takes the softmax's row dot from the forward output as it was stored.
static void expect_backward(const Problem *problem, Query query) {
    const double *qkv = problem->qkv->values, *d_out = problem->d_out->values + query.out_at;
    int size = problem->op.heads.size;
    double row_dot = dot(d_out, problem->out->values + query.out_at, size);
    softmax(problem, query);
    for (int key = query.first; key <= query.last; key++) {
        int64_t key_at = key * query.stride + query.key_column, value_at = key * query.stride + query.value_column;
        double factor = dropout_factor(problem->dropout, query.row, query.head, key - query.start);
        double weight = problem->weights[key], d_weight = factor * dot(d_out, qkv + value_at, size);
        double d_score = weight * (d_weight - row_dot) * problem->op.scale;
        double weight_error = problem->tolerance * (weight + 0x1p-14);
        double error = weight_error * (1 + fabs(d_weight) + fabs(row_dot)) * problem->op.scale;
        expect_added(problem->d_qkv, value_at, d_out, size, weight * factor, weight_error * factor);
        expect_added(problem->d_qkv, query.at, qkv + key_at, size, d_score, error);
        expect_added(problem->d_qkv, key_at, qkv + query.at, size, d_score, error);
    }
}

static void for_each_query(const Problem *problem, void (*visit)(const Problem *, Query)) {
    Heads heads = problem->op.heads;
    Query query = {.stride = (heads.query + 2 * heads.key_value) * heads.size};
    for (int example = 0; example < problem->op.examples; example++) {
        query.start = (int)problem->starts->values[example];
        for (query.row = query.start; query.row < problem->starts->values[example + 1]; query.row++)
            for (query.head = 0; query.head < heads.query; query.head++) {
                int window = problem->op.window;
                query.first = window && query.row - query.start >= window ? query.row - window + 1 : query.start;
                query.last = problem->op.bidirectional ? (int)problem->starts->values[example + 1] - 1 : query.row;
                query.at = query.row * query.stride + query.head * heads.size;
                query.out_at = (query.row * heads.query + query.head) * heads.size;
                query.key_column = (heads.query + query.head * heads.key_value / heads.query) * heads.size;
                query.value_column = query.key_column + heads.key_value * heads.size;
                visit(problem, query);
            }
    }
}

// Tensor cores take the weights rounded to the compute type. In fp32 the error is that of the scores.
static Problem pose(Trial *trial, const Shape *shape) {
    Heads heads = shape->heads;
    Problem problem = {.op = {.heads = heads, .window = shape->window, .bidirectional = shape->bidirectional}};
    Attention *op = &problem.op;
    op->scale = (shape->sharp ? 150 : 3) / sqrtf((float)heads.size);
    while (op->examples < (int)COUNT_OF(shape->lengths) && shape->lengths[op->examples])
        op->examples++;
    problem.starts = tensor_random(trial, "starts", INT32, op->examples + 1, 0, 0);
    for (int example = 0; example < op->examples; example++) {
        problem.starts->values[example + 1] = op->rows += shape->lengths[example];
        op->longest = shape->lengths[example] > op->longest ? shape->lengths[example] : op->longest;
    }
    tensor_upload(trial, problem.starts);
    problem.qkv =
        tensor_random(trial, "qkv", COMPUTE, op->rows * (heads.query + 2 * heads.key_value) * heads.size, -1, 1);
    problem.out = tensor_output(trial, "out", COMPUTE, op->rows * heads.query * heads.size);
    problem.log_sum_exp = tensor_output(trial, "log_sum_exp", FLOAT, op->rows * heads.query);
    problem.weights = checked_calloc(op->rows, sizeof(double));
    problem.tolerance = 2 * trial_rounding(trial) + 8 * FP32_ROUNDING * (4 + op->scale * heads.size);
    op->dropout = trial_dropout(trial, shape->probability, op->rows, &problem.dropout);
    op->starts = problem.starts->device;
    op->qkv = problem.qkv->device;
    op->out = problem.out->device;
    op->log_sum_exp = problem.log_sum_exp->device;
    return problem;
}

static void attention(Trial *trial, const void *shape) {
    Problem problem = pose(trial, shape);
    trial->ops->attention(trial->backend, &problem.op);
    if (trial_finish(trial)) {
        start_sums(problem.out);
        for_each_query(&problem, expect_forward);
    }
    free(problem.weights);
}

// The ring is as short as it may be. A second layer then reads what the first has stored.
static void cached_attention(Trial *trial, const void *context) {
    const Shape *shape = context;
    Problem problem = pose(trial, shape);
    Passes passes = passes_plan(trial, shape->lengths);
    Heads heads = shape->heads;
    Tensor *borrowed = tensor_output(trial, "borrowed", COMPUTE, problem.out->count);
    int seen = shape->window ? shape->window - 1 + MOST_PASS_ROWS : problem.op.longest;
    CachedAttention op = {.capacity = (int)round_up(seen, CACHE_PAGE),
                          .window = shape->window,
                          .scale = problem.op.scale,
                          .heads = heads};
    op.cache = passes_cache(&passes, COMPUTE, op.capacity * 2 * heads.key_value * heads.size);
    while (passes_next(&passes))
        for (int layer = 0; layer < 2; layer++) {
            op.out = passes_rows(&passes, (layer ? borrowed : problem.out)->device, heads.query * heads.size);
            op.qkv = passes_rows(&passes, problem.op.qkv, heads_width(heads));
            op.stores = layer == 0;
            op.pieces = passes.pieces;
            trial->ops->cached_attention(trial->backend, &op);
        }
    problem.log_sum_exp->scratch = true;
    if (trial_finish(trial)) {
        start_sums(problem.out);
        for_each_query(&problem, expect_forward);
        for (int64_t i = 0; i < borrowed->count; i++)
            expect(borrowed, i, problem.out->got[i], 0);
    }
    free(problem.weights);
}

static void cached_attention_cases(Suite *suite) {
    static const Shape shapes[] = {
        {{1, 1, 1}, .lengths = {1}},
        {{6, 2, 6}, .lengths = {5, 1, 9}},
        {{1, 1, 22}, .lengths = {70}, .window = 5},
        {{1, 1, 8}, .lengths = {4}, .window = 1},
        {{1, 1, 301}, .lengths = {2, 3}},
        {{1, 1, 32}, .lengths = {70}, .sharp = true, .large = true},
        {{1, 1, 64}, .lengths = {3, 150}, .window = 42, .large = true},
        {{5, 1, 128}, .lengths = {29}, .large = true},
        {{2, 1, 512}, .lengths = {9}, .large = true},
    };
    for (const Shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++)
        if (!shape->large || suite_is_large(suite))
            suite_run(suite, cached_attention, shape, "cached_attention %d/%d by %d, window %d", shape->heads.query,
                      shape->heads.key_value, shape->heads.size, shape->window);
}

// Makes an expected output into an input.
static void adopt_wanted(Trial *trial, Tensor *tensor) {
    for (int64_t i = 0; i < tensor->count; i++) {
        tensor->values[i] = tensor->wanted[i];
        tensor->bounds[i] = -1;
    }
    tensor_upload(trial, tensor);
}

// The forward results come from the reference, so that a fault there does not show here.
static void attention_backward(Trial *trial, const void *shape) {
    Problem problem = pose(trial, shape);
    start_sums(problem.out);
    for_each_query(&problem, expect_forward);
    adopt_wanted(trial, problem.out);
    adopt_wanted(trial, problem.log_sum_exp);
    problem.d_out = tensor_random(trial, "d_out", COMPUTE, problem.out->count, -1, 1);
    problem.d_qkv = tensor_output(trial, "d_qkv", COMPUTE, problem.qkv->count);
    Tensor *row_dots = tensor_output(trial, "row_dots", FLOAT, problem.log_sum_exp->count);
    row_dots->scratch = true;
    trial->ops->attention_backward(trial->backend, &(AttentionBackward){problem.op, problem.d_qkv->device,
                                                                        problem.d_out->device, row_dots->device});
    if (trial_finish(trial)) {
        start_sums(problem.d_qkv);
        for_each_query(&problem, expect_backward);
    }
    free(problem.weights);
}

void attention_cases(Suite *suite) {
    static const Shape shapes[] = {
        {{1, 1, 1}, .lengths = {1}},
        {{3, 3, 6}, .lengths = {5, 1, 18}},
        {{4, 2, 16}, .lengths = {2, 33}, .probability = 0.25F},
        {{2, 1, 22}, .lengths = {19, 7}, .window = 5},
        {{1, 1, 8}, .lengths = {9}, .window = 1},
        {{1, 1, 32}, .lengths = {70}, .sharp = true},
        {{2, 1, 64}, .lengths = {3, 67}},
        {{1, 1, 64}, .lengths = {133}, .window = 37, .probability = 0.1F},
        {{2, 2, 80}, .lengths = {17}},
        {{2, 1, 128}, .lengths = {21, 2}, .probability = 0.1F},
        {{1, 1, 136}, .lengths = {5}},
        {{1, 1, 256}, .lengths = {11}},
        {{2, 1, 256}, .lengths = {6, 2}, .window = 4, .probability = 0.1F},
        {{1, 1, 301}, .lengths = {7}},
        {{2, 1, 512}, .lengths = {9}, .probability = 0.1F},
        {{3, 3, 6}, .lengths = {5, 1, 18}, .bidirectional = true},
        {{2, 1, 64}, .lengths = {3, 67}, .bidirectional = true, .probability = 0.1F},
        {{1, 1, 8}, .lengths = {133, 32}, .bidirectional = true, .sharp = true},
        {{2, 2, 64}, .lengths = {128, 1, 161, 64}, .bidirectional = true, .probability = 0.1F, .large = true},
        {{1, 1, 128}, .lengths = {97, 2}, .bidirectional = true, .large = true},
        {{1, 1, 200}, .lengths = {70}, .bidirectional = true, .probability = 0.1F, .large = true},
        {{1, 1, 512}, .lengths = {35}, .bidirectional = true, .large = true},
        {{3, 1, 64}, .lengths = {64, 1, 129, 65}, .probability = 0.1F, .large = true},
        {{2, 1, 16}, .lengths = {331}, .window = 130, .large = true},
        {{2, 2, 8}, .lengths = {257, 128}, .window = 64, .sharp = true, .large = true},
        {{1, 1, 128}, .lengths = {150}, .large = true},
        {{1, 1, 256}, .lengths = {70}, .large = true},
        {{8, 2, 200}, .lengths = {2, 17}, .probability = 0.1F, .large = true},
        {{1, 1, 256}, .lengths = {101}, .window = 21, .probability = 0.1F, .large = true},
        {{1, 1, 512}, .lengths = {67}, .window = 35, .large = true},
        {{4, 2, 72}, .lengths = {31, 130}, .window = 65, .probability = 0.1F, .large = true},
        {{1, 1, 24}, .lengths = {127, 1, 1, 260, 2}, .large = true},
        {{22, 2, 8}, .lengths = {2, 7}, .probability = 0.1F, .large = true}, // groups that a GPU splits unevenly
    };
    for (const Shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        if (shape->large && !suite_is_large(suite))
            continue;
        char name[100];
        snprintf(name, sizeof name, "%d/%d heads of %d, lengths %d %d %d, window %d%s%s%s", shape->heads.query,
                 shape->heads.key_value, shape->heads.size, shape->lengths[0], shape->lengths[1], shape->lengths[2],
                 shape->window, shape->bidirectional ? " bidirectional" : "", shape->probability > 0 ? " dropout" : "",
                 shape->sharp ? " sharp" : "");
        suite_run(suite, attention, shape, "attention %s", name);
        suite_run(suite, attention_backward, shape, "attention_backward %s", name);
    }
    cached_attention_cases(suite);
}
