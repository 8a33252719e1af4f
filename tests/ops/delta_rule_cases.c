// The reference goes token by token and keeps every state. A result's bound is a number of roundings of the largest
// result of its kind in its head, except that the decays' gradients are each held to the size of their own terms.
#include <stdlib.h>
#include <string.h>

#include "runtime/device/delta_workspace.h"
#include "tests/ops/pieces.h"

#define ERROR (64 * FP32_ROUNDING)

typedef enum {
    SLOW,  // a state outlasts several chunks
    MIXED, // also tokens whose g is -50 or far beyond, and gates that are fully open or shut
} Decays;

typedef struct {
    int lengths[8]; // until a zero
    DeltaHeads heads;
    Decays decays;
    int gap;     // between the rows of `gates`
    int repeats; // of the list of lengths, after the first
    bool alike;  // keys point nearly the same way, so that updates depend strongly on each other
    bool frozen_rate, frozen_bias;
} Shape;

typedef struct {
    DeltaRule op;
    Tensor *qkv, *gates, *log_rate, *step_bias, *starts;
} Inputs;

static int qkv_width(DeltaHeads heads) {
    return 2 * heads.key * heads.key_size + heads.value * heads.value_size;
}

static int count_examples(const Shape *shape) {
    int count = 0;
    while (shape->lengths[count])
        count++;
    return count * (1 + shape->repeats);
}

static Tensor *make_starts(Trial *trial, const Shape *shape, DeltaRule *op) {
    op->examples = count_examples(shape);
    Tensor *starts = tensor_random(trial, "starts", INT32, op->examples + 1, 0, 0);
    for (int example = 0, next = 0; example < op->examples; example++) {
        int length = shape->lengths[next];
        next = shape->lengths[next + 1] ? next + 1 : 0;
        starts->values[example + 1] = op->rows += length;
    }
    tensor_upload(trial, starts);
    return starts;
}

// The second token's query and key are zero, so only the norm's epsilon keeps them finite.
static Tensor *make_qkv(Trial *trial, const Shape *shape, int rows) {
    int width = qkv_width(shape->heads), key_width = shape->heads.key * shape->heads.key_size;
    Tensor *qkv = tensor_random(trial, "qkv", COMPUTE, rows * width, -1, 1);
    for (int i = 0; i < qkv->count; i++)
        if (i % width < 2 * key_width && i / width == 1 && shape->decays == MIXED)
            qkv->values[i] = 0;
        else if (i % width < 2 * key_width && shape->alike)
            qkv->values[i] += 2;
    tensor_upload(trial, qkv);
    return qkv;
}

static Tensor *make_gates(Trial *trial, const Shape *shape, const DeltaRule *op) {
    static const double extremes[] = {21, 60, 3e4, -100, 100, 19};
    int heads = shape->heads.value;
    Tensor *gates = tensor_random(trial, "gates", COMPUTE, op->rows * op->gate_stride - shape->gap, -2, 2);
    for (int i = 0; i < gates->count; i++) {
        int column = i % op->gate_stride;
        if (column >= heads)
            gates->values[i] = column < 2 * heads ? gates->values[i] - 6 : NAN;
        if (column < 2 * heads && shape->decays == MIXED && trial_draw(trial, 0, 1) < 0.15)
            gates->values[i] = extremes[(int)trial_draw(trial, 0, 6)];
    }
    tensor_upload(trial, gates);
    return gates;
}

static Inputs make_inputs(Trial *trial, const Shape *shape) {
    Inputs in = {.op = {.heads = shape->heads, .gate_stride = 2 * shape->heads.value + shape->gap}};
    DeltaRule *op = &in.op;
    op->starts = (in.starts = make_starts(trial, shape, op))->device;
    op->qkv = (in.qkv = make_qkv(trial, shape, op->rows))->device;
    op->gates = (in.gates = make_gates(trial, shape, op))->device;
    op->log_rate = (in.log_rate = tensor_random(trial, "log_rate", COMPUTE, op->heads.value, -0.5, 1))->device;
    op->step_bias = (in.step_bias = tensor_random(trial, "step_bias", COMPUTE, op->heads.value, -0.5, 0.5))->device;
    Tensor *workspace = tensor_output(trial, "workspace", FLOAT, op->rows * delta_workspace_width(op->heads));
    workspace->scratch = true;
    op->workspace = workspace->device;
    return in;
}

// The reference

typedef struct {
    int64_t at; // in qkv
    double unit[MAX_DELTA_HEAD_SIZE], factor;
} Direction;

typedef struct {
    Direction query, key;
    int64_t value_at, out_at, b_at, a_at;
    double beta, g, g_slope;
    double surprise[MAX_DELTA_HEAD_SIZE]; // v - S'k
} Token;

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static Direction read_direction(const Inputs *in, int64_t at) {
    const double *x = in->qkv->values + at;
    Direction direction = {.at = at, .factor = 1 / sqrt(dot(x, x, in->op.heads.key_size) + 1e-6)};
    for (int i = 0; i < in->op.heads.key_size; i++)
        direction.unit[i] = x[i] * direction.factor;
    return direction;
}

static Token read_token(const Inputs *in, int64_t row, int head) {
    DeltaHeads heads = in->op.heads;
    int64_t start = row * qkv_width(heads), key_width = heads.key * heads.key_size;
    int64_t query_at = start + head / (heads.value / heads.key) * heads.key_size,
            b_at = row * in->op.gate_stride + head;
    double x = in->gates->values[b_at + heads.value] + in->step_bias->values[head];
    double rate = exp(in->log_rate->values[head]);
    return (Token){.query = read_direction(in, query_at),
                   .key = read_direction(in, query_at + key_width),
                   .value_at = start + 2 * key_width + head * heads.value_size,
                   .out_at = (row * heads.value + head) * heads.value_size,
                   .b_at = b_at,
                   .a_at = b_at + heads.value,
                   .beta = sigmoid(in->gates->values[b_at]),
                   .g = -rate * (x > 20 ? x : log1p(exp(x))),
                   .g_slope = -rate * (x > 20 ? 1 : sigmoid(x))};
}

// One value head of one example. States are transposed, [value_size, key_size].
typedef struct {
    int head, length, key_size, value_size;
    Token *tokens;
    double *states; // before each token, and after the last
} History;

static double *state_column(const History *history, int time, int column) {
    return history->states + ((int64_t)time * history->value_size + column) * history->key_size;
}

static History run_reference(const Inputs *in, int example, int head) {
    int start = (int)in->starts->values[example], length = (int)in->starts->values[example + 1] - start;
    int key_size = in->op.heads.key_size, value_size = in->op.heads.value_size;
    History history = {head,
                       length,
                       key_size,
                       value_size,
                       checked_calloc(length, sizeof(Token)),
                       checked_calloc((length + 1) * key_size * value_size, sizeof(double))};
    for (int time = 0; time < length; time++) {
        Token *token = &history.tokens[time];
        *token = read_token(in, start + time, head);
        double decay = exp(token->g);
        for (int j = 0; j < value_size; j++) {
            double *before = state_column(&history, time, j), *after = state_column(&history, time + 1, j);
            token->surprise[j] = in->qkv->values[token->value_at + j] - decay * dot(before, token->key.unit, key_size);
            for (int i = 0; i < key_size; i++)
                after[i] = decay * before[i] + token->key.unit[i] * token->beta * token->surprise[j];
        }
    }
    return history;
}

static void free_history(History *history) {
    free(history->tokens);
    free(history->states);
}

// Adds to what is expected, since value heads share a key head and examples share the weights.
static void expect_more(Tensor *tensor, int64_t at, double wanted, double bound) {
    expect(tensor, at, tensor->wanted[at] + wanted, fmax(tensor->bounds[at], 0) + bound);
}

static void expect_outputs(const History *history, Tensor *out) {
    for (int time = 0; time < history->length; time++)
        for (int j = 0; j < history->value_size; j++) {
            const Token *token = &history->tokens[time];
            const double *column = state_column(history, time + 1, j);
            double scale = 1 / sqrt(history->key_size);
            expect(out, token->out_at + j, scale * dot(column, token->query.unit, history->key_size), scale * ERROR);
        }
}

static void run_in_pieces(Trial *trial, const Shape *shape, DeltaRule whole) {
    Passes passes = passes_plan(trial, shape->lengths);
    int value_width = whole.heads.value * whole.heads.value_size;
    CachedDeltaRule op = {whole, .states = passes_cache(&passes, FLOAT, whole.heads.key_size * value_width)};
    op.rule.workspace = NULL;
    while (passes_next(&passes)) {
        op.pieces = passes.pieces;
        op.rule.out = passes_rows(&passes, whole.out, value_width);
        op.rule.qkv = passes_rows(&passes, whole.qkv, qkv_width(whole.heads));
        op.rule.gates = passes_rows(&passes, whole.gates, whole.gate_stride);
        op.rule.starts = op.pieces.starts, op.rule.rows = op.pieces.rows, op.rule.examples = op.pieces.count;
        trial->ops->cached_delta_rule(trial->backend, &op);
    }
}

static void check_forward(Trial *trial, const Shape *shape, bool is_cached) {
    Inputs in = make_inputs(trial, shape);
    DeltaHeads heads = in.op.heads;
    Tensor *out = tensor_output(trial, "out", COMPUTE, in.op.rows * heads.value * heads.value_size);
    in.op.out = out->device;
    if (is_cached)
        run_in_pieces(trial, shape, in.op);
    else
        trial->ops->delta_rule(trial->backend, &in.op);
    if (!trial_finish(trial))
        return;
    for (int item = 0; item < in.op.examples * heads.value; item++) {
        History history = run_reference(&in, item / heads.value, item % heads.value);
        expect_outputs(&history, out);
        free_history(&history);
    }
}

static void delta_rule(Trial *trial, const void *shape) {
    check_forward(trial, shape, false);
}

static void cached_delta_rule(Trial *trial, const void *shape) {
    check_forward(trial, shape, true);
}

typedef struct {
    Tensor *d_out, *d_qkv, *d_gates, *log_rate_grad, *step_bias_grad;
} Gradients;

typedef struct {
    double query[MAX_DELTA_HEAD_SIZE], key[MAX_DELTA_HEAD_SIZE], value[MAX_DELTA_HEAD_SIZE], beta, g;
    double size; // the length of the state's gradient, or of the output's if that is greater
} TokenGradient;

// Takes `d_state` from after a token to before it.
static TokenGradient differentiate_token(const History *history, int time, const double *d_out, double *d_state) {
    const Token *token = &history->tokens[time];
    int size = history->key_size;
    double decay = exp(token->g), squares = 0;
    TokenGradient d = {0};
    for (int j = 0; j < history->value_size; j++, d_state += size) {
        const double *before = state_column(history, time, j), *after = state_column(history, time + 1, j);
        double d_read = d_out[token->out_at + j] / sqrt(size);
        for (int i = 0; i < size; i++) {
            d.query[i] += d_read * after[i];
            d_state[i] += d_read * token->query.unit[i];
        }
        squares += fmax(dot(d_state, d_state, size), d_read * d_read);
        double d_update = dot(d_state, token->key.unit, size);
        d.value[j] = token->beta * d_update;
        d.beta += token->surprise[j] * d_update;
        for (int i = 0; i < size; i++) {
            d.key[i] += d_state[i] * token->beta * token->surprise[j] - d.value[j] * decay * before[i];
            d_state[i] = decay * (d_state[i] - d.value[j] * token->key.unit[i]);
        }
        d.g += dot(d_state, before, size);
    }
    d.size = sqrt(squares);
    return d;
}

static void expect_direction(Tensor *d_qkv, const Direction *direction, const double *d_unit, int size, double bound) {
    double along = dot(d_unit, direction->unit, size);
    for (int i = 0; i < size; i++)
        expect_more(d_qkv, direction->at + i, direction->factor * (d_unit[i] - along * direction->unit[i]),
                    direction->factor * bound);
}

static void expect_gradients(const History *history, const Gradients *to) {
    double *d_state = checked_calloc(history->key_size * history->value_size, sizeof *d_state), size = 0;
    for (int time = history->length - 1; time >= 0; time--) {
        const Token *token = &history->tokens[time];
        TokenGradient d = differentiate_token(history, time, to->d_out->values, d_state);
        size = fmax(size, d.size);
        double bound = ERROR * size, g_bound = bound * exp(token->g) * (1 - token->g) + 1e-30;
        expect_direction(to->d_qkv, &token->query, d.query, history->key_size, bound);
        expect_direction(to->d_qkv, &token->key, d.key, history->key_size, bound);
        for (int j = 0; j < history->value_size; j++)
            expect(to->d_qkv, token->value_at + j, d.value[j], bound / sqrt(history->value_size));
        expect(to->d_gates, token->b_at, d.beta * token->beta * (1 - token->beta), bound * token->beta);
        expect(to->d_gates, token->a_at, d.g * token->g_slope, g_bound * -token->g_slope);
        if (to->log_rate_grad)
            expect_more(to->log_rate_grad, history->head, d.g * token->g, g_bound * -token->g);
        if (to->step_bias_grad)
            expect_more(to->step_bias_grad, history->head, d.g * token->g_slope, g_bound * -token->g_slope);
    }
    free(d_state);
}

static Tensor *make_weight_grad(Trial *trial, const char *name, int heads) {
    Tensor *grad = tensor_random(trial, name, FLOAT, heads, -1, 1);
    memcpy(grad->wanted, grad->values, (size_t)heads * sizeof(double));
    return grad;
}

static void delta_rule_backward(Trial *trial, const void *context) {
    const Shape *shape = context;
    Inputs in = make_inputs(trial, shape);
    DeltaHeads heads = shape->heads;
    Gradients to;
    to.d_out = tensor_random(trial, "d_out", COMPUTE, in.op.rows * heads.value * heads.value_size, -1, 1);
    to.d_qkv = tensor_output(trial, "d_qkv", COMPUTE, in.qkv->count);
    to.d_gates = tensor_random(trial, "d_gates", COMPUTE, in.gates->count, 50, 60);
    to.log_rate_grad = shape->frozen_rate ? NULL : make_weight_grad(trial, "log_rate_grad", heads.value);
    to.step_bias_grad = shape->frozen_bias ? NULL : make_weight_grad(trial, "step_bias_grad", heads.value);
    trial->ops->delta_rule_backward(
        trial->backend, &(DeltaRuleBackward){in.op, to.d_qkv->device, to.d_gates->device,
                                             to.log_rate_grad ? to.log_rate_grad->device : NULL,
                                             to.step_bias_grad ? to.step_bias_grad->device : NULL, to.d_out->device});
    if (!trial_finish(trial))
        return;
    for (int item = 0; item < in.op.examples * heads.value; item++) {
        History history = run_reference(&in, item / heads.value, item % heads.value);
        expect_gradients(&history, &to);
        free_history(&history);
    }
}

static void run_shape(Suite *suite, Shape shape) {
    DeltaHeads heads = shape.heads;
    char name[80];
    snprintf(name, sizeof name, "%d examples, %d/%d states of %dx%d", count_examples(&shape), heads.value, heads.key,
             heads.key_size, heads.value_size);
    suite_run(suite, delta_rule, &shape, "delta_rule %s", name);
    if (shape.repeats == 0)
        suite_run(suite, cached_delta_rule, &shape, "cached_delta_rule %s", name);
    suite_run(suite, delta_rule_backward, &shape, "delta_rule_backward %s", name);
}

void delta_rule_cases(Suite *suite) {
    run_shape(suite, (Shape){.lengths = {1, 3}, .heads = {1, 1, 1, 1}, .frozen_rate = true, .frozen_bias = true});
    run_shape(suite, (Shape){.lengths = {63, 129, 1, 64, 65}, .heads = {1, 1, 7, 5}, .gap = 3});
    run_shape(suite, (Shape){.lengths = {70, 2}, .heads = {2, 4, 5, 9}, .decays = MIXED});
    run_shape(suite, (Shape){.lengths = {67}, .heads = {1, 1, 17, 35}, .alike = true, .frozen_rate = true});
    run_shape(suite, (Shape){.lengths = {5}, .heads = {1, 3, 128, 128}, .gap = 1, .frozen_bias = true});
    if (!suite_is_large(suite))
        return;
    run_shape(suite, (Shape){.lengths = {2, 133}, .heads = {1, 1, 128, 128}});
    run_shape(suite, (Shape){.lengths = {66}, .heads = {1, 1, 67, 3}, .decays = MIXED});
    run_shape(suite, (Shape){.lengths = {1, 2, 1}, .repeats = 2, .heads = {1, 2, 4, 4}});
}
