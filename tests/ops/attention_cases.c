#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "tests/ops/pieces.h"

typedef struct {
    Heads heads;
    int lengths[6]; // up to the first 0
    int shared[6];  // how many of each example's first tokens have no rows
    bool whole;     // the keys and values have an array of their own, as `shared` needs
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
    Tensor *keys_values, *token_starts;    // the same as qkv and starts, without whole examples
    Tensor *d_out, *d_qkv, *d_keys_values; // NULL in the forward case
    double *weights;                       // one query's softmax, by the key's token
    double tolerance;                      // relative to the size of a sum's terms
} Problem;

// One query of one head, and the tokens first .. last that it sees. The stride and the columns are in keys_values.
typedef struct {
    int start, first, last, row, head;
    int64_t stride, at, out_at, key_column, value_column;
} Query;

// Fills `weights`, and returns the log of the sum of the exponentials.
static double softmax(const Problem *problem, Query query) {
    const double *qkv = problem->qkv->values, *keys = problem->keys_values->values;
    double *weights = problem->weights, peak = -INFINITY, total = 0;
    for (int key = query.first; key <= query.last; key++) {
        weights[key] = problem->op.scale *
                       dot(qkv + query.at, keys + key * query.stride + query.key_column, problem->op.heads.size);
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
        expect_added(problem->out, query.out_at, problem->keys_values->values + key * query.stride + query.value_column,
                     problem->op.heads.size, weight, problem->tolerance * (weight + 0x1p-14));
    }
}

// Like the operation, this takes the softmax's row dot from the forward output as it was stored.
static void expect_backward(const Problem *problem, Query query) {
    const double *qkv = problem->qkv->values, *d_out = problem->d_out->values + query.out_at;
    const double *keys_values = problem->keys_values->values;
    int size = problem->op.heads.size;
    double row_dot = dot(d_out, problem->out->values + query.out_at, size);
    softmax(problem, query);
    for (int key = query.first; key <= query.last; key++) {
        int64_t key_at = key * query.stride + query.key_column, value_at = key * query.stride + query.value_column;
        double factor = dropout_factor(problem->dropout, query.row, query.head, key - query.start);
        double weight = problem->weights[key], d_weight = factor * dot(d_out, keys_values + value_at, size);
        double d_score = weight * (d_weight - row_dot) * problem->op.scale;
        double weight_error = problem->tolerance * (weight + 0x1p-14);
        double error = weight_error * (1 + fabs(d_weight) + fabs(row_dot)) * problem->op.scale;
        expect_added(problem->d_keys_values, value_at, d_out, size, weight * factor, weight_error * factor);
        expect_added(problem->d_qkv, query.at, keys_values + key_at, size, d_score, error);
        expect_added(problem->d_keys_values, key_at, qkv + query.at, size, d_score, error);
    }
}

static void for_each_query(const Problem *problem, void (*visit)(const Problem *, Query)) {
    Heads heads = problem->op.heads;
    int first_key_head = problem->op.whole.keys_values ? 0 : heads.query;
    Query query = {.stride = (first_key_head + 2 * heads.key_value) * heads.size};
    for (int example = 0; example < problem->op.examples; example++) {
        int end_row = (int)problem->starts->values[example + 1], end = (int)problem->token_starts->values[example + 1];
        query.start = (int)problem->token_starts->values[example];
        for (query.row = (int)problem->starts->values[example]; query.row < end_row; query.row++)
            for (query.head = 0; query.head < heads.query; query.head++) {
                int window = problem->op.window, token = end - (end_row - query.row);
                query.first = window && token - query.start >= window ? token - window + 1 : query.start;
                query.last = problem->op.bidirectional ? end - 1 : token;
                query.at = query.row * heads_width(heads) + query.head * heads.size;
                query.out_at = (query.row * heads.query + query.head) * heads.size;
                query.key_column = (first_key_head + query.head * heads.key_value / heads.query) * heads.size;
                query.value_column = query.key_column + heads.key_value * heads.size;
                visit(problem, query);
            }
    }
}

static void pose_whole_examples(Trial *trial, const Shape *shape, Problem *problem) {
    WholeExamples *whole = &problem->op.whole;
    problem->token_starts = tensor_random(trial, "whole.starts", INT32, problem->op.examples + 1, 0, 0);
    for (int example = 0; example < problem->op.examples; example++)
        problem->token_starts->values[example + 1] = whole->tokens += shape->lengths[example];
    tensor_upload(trial, problem->token_starts);
    problem->keys_values = tensor_random(trial, "keys_values", COMPUTE,
                                         whole->tokens * 2 * shape->heads.key_value * shape->heads.size, -1, 1);
    whole->starts = problem->token_starts->device;
    whole->keys_values = problem->keys_values->device;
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
        problem.starts->values[example + 1] = op->rows += shape->lengths[example] - shape->shared[example];
        op->longest = shape->lengths[example] > op->longest ? shape->lengths[example] : op->longest;
    }
    tensor_upload(trial, problem.starts);
    problem.qkv =
        tensor_random(trial, "qkv", COMPUTE, op->rows * (heads.query + 2 * heads.key_value) * heads.size, -1, 1);
    problem.out = tensor_output(trial, "out", COMPUTE, op->rows * heads.query * heads.size);
    problem.log_sum_exp = tensor_output(trial, "log_sum_exp", FLOAT, op->rows * heads.query);
    problem.keys_values = problem.qkv;
    problem.token_starts = problem.starts;
    if (shape->whole)
        pose_whole_examples(trial, shape, &problem);
    problem.weights = checked_calloc(op->rows + op->whole.tokens, sizeof(double));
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

// The token of a row, in a problem with whole examples.
static int token_of_row(const Problem *problem, int row) {
    int next = 1;
    while (problem->starts->values[next] <= row)
        next++;
    return row + (int)(problem->token_starts->values[next] - problem->starts->values[next]);
}

// Poses the same examples again with a row for every token, and wants the same bits from both.
static void attention_shared_or_not(Trial *trial, const void *context) {
    Shape plain_shape = *(const Shape *)context;
    plain_shape.whole = false;
    memset(plain_shape.shared, 0, sizeof plain_shape.shared);
    Problem shared = pose(trial, context), plain = pose(trial, &plain_shape);
    Heads heads = plain.op.heads;
    int width = heads_width(heads), queries = heads.query * heads.size, keys = width - queries;
    for (int token = 0; token < plain.op.rows; token++)
        memcpy(plain.qkv->values + token * width + queries, shared.keys_values->values + token * keys,
               (size_t)keys * sizeof(double));
    for (int row = 0; row < shared.op.rows; row++)
        memcpy(plain.qkv->values + token_of_row(&shared, row) * width, shared.qkv->values + row * width,
               (size_t)queries * sizeof(double));
    tensor_upload(trial, plain.qkv);
    trial->ops->attention(trial->backend, &shared.op);
    trial->ops->attention(trial->backend, &plain.op);
    plain.out->scratch = plain.log_sum_exp->scratch = true;
    if (trial_finish(trial))
        for (int row = 0; row < shared.op.rows; row++) {
            int token = token_of_row(&shared, row);
            for (int i = 0; i < queries; i++)
                expect(shared.out, row * queries + i, plain.out->got[token * queries + i], 0);
            for (int i = 0; i < heads.query; i++)
                expect(shared.log_sum_exp, row * heads.query + i, plain.log_sum_exp->got[token * heads.query + i], 0);
        }
    free(shared.weights);
    free(plain.weights);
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
static void attention_backward(Trial *trial, const void *context) {
    const Shape *shape = context;
    Problem problem = pose(trial, shape);
    start_sums(problem.out);
    for_each_query(&problem, expect_forward);
    adopt_wanted(trial, problem.out);
    adopt_wanted(trial, problem.log_sum_exp);
    problem.d_out = tensor_random(trial, "d_out", COMPUTE, problem.out->count, -1, 1);
    problem.d_qkv = tensor_output(trial, "d_qkv", COMPUTE, problem.qkv->count);
    problem.d_keys_values =
        shape->whole ? tensor_output(trial, "d_keys_values", COMPUTE, problem.keys_values->count) : problem.d_qkv;
    Tensor *row_dots = tensor_output(trial, "row_dots", FLOAT, problem.log_sum_exp->count);
    row_dots->scratch = true;
    trial->ops->attention_backward(
        trial->backend, &(AttentionBackward){problem.op, problem.d_qkv->device, problem.d_out->device, row_dots->device,
                                             shape->whole ? problem.d_keys_values->device : NULL});
    if (trial_finish(trial)) {
        start_sums(problem.d_keys_values);
        for (int64_t i = 0; i < problem.d_qkv->count; i++)
            if (i % heads_width(shape->heads) < shape->heads.query * shape->heads.size)
                expect(problem.d_qkv, i, 0, 0);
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
        {{2, 1, 6}, .lengths = {5, 2, 18}, .whole = true, .shared = {0, 1, 17}},
        {{2, 1, 16}, .lengths = {70, 9}, .whole = true, .shared = {61, 4}},
        {{1, 1, 64}, .lengths = {140}, .whole = true, .shared = {135}, .window = 5},
        {{2, 1, 128}, .lengths = {36}, .whole = true, .shared = {31}, .window = 33},
        {{1, 1, 256}, .lengths = {35}, .whole = true, .shared = {33}},
        {{1, 1, 301}, .lengths = {19}, .whole = true, .shared = {16}},
        {{1, 1, 64}, .lengths = {130, 66, 70, 131}, .whole = true, .shared = {63, 64, 65, 1}, .large = true},
        {{1, 1, 8}, .lengths = {260, 129, 135}, .whole = true, .shared = {127, 128, 129}, .sharp = true, .large = true},
        {{2, 1, 24}, .lengths = {290, 40}, .whole = true, .shared = {270, 39}, .large = true},
        {{2, 2, 22}, .lengths = {300}, .whole = true, .shared = {150}, .window = 70, .large = true},
        {{2, 1, 32}, .lengths = {200, 90}, .whole = true, .shared = {33, 32}, .window = 100, .large = true},
        {{1, 1, 200}, .lengths = {135}, .whole = true, .shared = {67}, .window = 3, .large = true},
        {{1, 1, 512}, .lengths = {60}, .whole = true, .shared = {41}, .window = 20, .large = true},
        {{22, 2, 8}, .lengths = {40, 7}, .whole = true, .shared = {37, 0}, .window = 6, .large = true},
    };
    for (const Shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        if (shape->large && !suite_is_large(suite))
            continue;
        char name[100];
        snprintf(name, sizeof name, "%d/%d heads of %d, lengths %d %d %d, window %d%s%s%s%s", shape->heads.query,
                 shape->heads.key_value, shape->heads.size, shape->lengths[0], shape->lengths[1], shape->lengths[2],
                 shape->window, shape->bidirectional ? " bidirectional" : "", shape->probability > 0 ? " dropout" : "",
                 shape->sharp ? " sharp" : "", shape->whole ? " whole" : "");
        suite_run(suite, attention, shape, "attention %s", name);
        suite_run(suite, attention_backward, shape, "attention_backward %s", name);
        // Under a window, a GPU's plain kernel starts its tiles of keys wherever a block's first query can see.
        if (shape->whole && (!shape->window || suite_is_on_cpu(suite)))
            suite_run(suite, attention_shared_or_not, shape, "attention shared or not, %s", name);
    }
    cached_attention_cases(suite);
}
