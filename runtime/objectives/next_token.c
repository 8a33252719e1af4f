#include "runtime/objectives/next_token.h"

#include <math.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"

enum { SUM_CORRECT = OBJECTIVE_LOSS + 1 };

static int64_t denominator(ExampleCounts counts) {
    return counts.targets;
}

// With a scale it makes the gradient, and without one the predictions.
static void cross_entropy(const Pass *pass, Logits logits, const void *context) {
    const float *scale = context;
    const Activations *activations = pass->activations;
    RUN(pass, cross_entropy, CrossEntropy, .logits = logits.values, .losses = activations->losses + logits.first,
        .predicted = scale ? NULL : activations->predicted + logits.first, .labels = pass->batch.labels + logits.first,
        .backward = scale != NULL, .scale = scale ? *scale : 0, .cap = logits.cap, .rows = logits.rows,
        .vocabulary = logits.columns, .stride = logits.stride);
}

static void train(const Pass *pass, float scale, double *loss) {
    head_train(pass, (LogitsUse){cross_entropy, &scale});
    if (pass->batch.targets > 0)
        pass->backend->ops->sum(pass->backend, loss, pass->activations->losses, pass->batch.targets);
}

void next_token_predict(const Pass *pass) {
    head_forward(pass, (LogitsUse){cross_entropy, NULL});
}

static bool count_correct(const Pass *pass, double *correct, Error *error) {
    enum { PIECE = 4096 };
    Backend *backend = pass->backend;
    int32_t predicted[PIECE], labels[PIECE];
    for (int first = 0; first < pass->batch.targets; first += PIECE) {
        size_t count = (size_t)min_i64(PIECE, pass->batch.targets - first), bytes = count * sizeof *labels;
        if (!backend->ops->download(backend, predicted, pass->activations->predicted + first, bytes, error) ||
            !backend->ops->download(backend, labels, pass->batch.labels + first, bytes, error))
            return false;
        for (size_t i = 0; i < count; i++)
            *correct += predicted[i] == labels[i];
    }
    return true;
}

// A target's result is its loss.
static bool evaluate(const Pass *pass, double *sums, float *losses, Error *error) {
    Backend *backend = pass->backend;
    next_token_predict(pass);
    if (!backend->ops->download(backend, losses, pass->activations->losses, pass->batch.targets * sizeof *losses,
                                error))
        return false;
    for (int target = 0; target < pass->batch.targets; target++)
        sums[OBJECTIVE_LOSS] += losses[target];
    return count_correct(pass, &sums[SUM_CORRECT], error);
}

static double mean_loss(const double *sums, ExampleCounts counts) {
    return sums[OBJECTIVE_LOSS] / (double)counts.targets;
}

static double accuracy(const double *sums, ExampleCounts counts) {
    return sums[SUM_CORRECT] / (double)counts.targets;
}

static void add_metrics(cJSON *record, const double *sums, ExampleCounts counts) {
    cJSON_AddNumberToObject(record, "loss", mean_loss(sums, counts));
    cJSON_AddNumberToObject(record, "perplexity", exp(mean_loss(sums, counts)));
    cJSON_AddNumberToObject(record, "accuracy", accuracy(sums, counts));
}

// The loss stands for the perplexity, which can overflow.
static double rank_by(const char *metric, const double *sums, ExampleCounts counts) {
    return strcmp(metric, "accuracy") == 0 ? accuracy(sums, counts) : mean_loss(sums, counts);
}

static void print_prediction(Buffer *line, const double *losses, int targets) {
    double sum = 0;
    for (int i = 0; i < targets; i++)
        sum += losses[i];
    buffer_printf(line, "\"loss\":%.9g,\"token_logprobs\":[", sum / targets);
    for (int i = 0; i < targets; i++)
        buffer_printf(line, i ? ",%.9g" : "%.9g", 0 - losses[i]);
    buffer_append_text(line, "]");
}

const Objective NEXT_TOKEN = {
    .add_head = head_add_vocabulary,
    .denominator = denominator,
    .train = train,
    .evaluate = evaluate,
    .add_metrics = add_metrics,
    .rank_by = rank_by,
    .print_prediction = print_prediction,
};
