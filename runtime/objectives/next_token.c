#include "runtime/objectives/next_token.h"

#include <math.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/objectives/cross_entropy.h"

// The surprise is the loss without label smoothing.
enum { SUM_SURPRISE = OBJECTIVE_LOSS + 1, SUM_CORRECT, SUM_COUNT };

static int64_t denominator(ExampleCounts counts) {
    return counts.targets;
}

static int64_t count_sums(const ObjectiveSettings *settings) {
    (void)settings;
    return SUM_COUNT;
}

// Each target's surprise.
static int count_results(const ObjectiveSettings *settings, int targets) {
    (void)settings;
    return targets;
}

static bool count_correct(const Pass *pass, double *correct, Error *error) {
    enum { PIECE = 4096 };
    Backend *backend = pass->backend;
    int32_t predicted[PIECE], labels[PIECE];
    float counts[PIECE];
    for (int first = 0; first < pass->batch.targets; first += PIECE) {
        size_t count = (size_t)min_i64(PIECE, pass->batch.targets - first), bytes = count * sizeof *labels;
        if (!backend->ops->download(backend, predicted, pass->activations->predicted + first, bytes, error) ||
            !backend->ops->download(backend, labels, pass->batch.labels + first, bytes, error) ||
            !backend->ops->download(backend, counts, pass->batch.target_counts + first, bytes, error))
            return false;
        for (size_t i = 0; i < count; i++)
            *correct += predicted[i] == labels[i] ? counts[i] : 0;
    }
    return true;
}

static bool evaluate(const ObjectiveBatch *batch, double *sums, float *surprises, Error *error) {
    const Pass *pass = &batch->pass;
    float smoothing = (float)batch->settings->args->label_smoothing_factor;
    float *losses = smoothing > 0 ? batch->scratch : surprises;
    if (!cross_entropy_fetch(pass, 0, surprises, error) ||
        (smoothing > 0 && !cross_entropy_fetch(pass, smoothing, losses, error)))
        return false;
    for (int target = 0; target < pass->batch.whole.targets; target++) {
        sums[OBJECTIVE_LOSS] += losses[target];
        sums[SUM_SURPRISE] += surprises[target];
    }
    return count_correct(pass, &sums[SUM_CORRECT], error);
}

static void add_metrics(cJSON *record, ObjectiveTotals totals) {
    double targets = (double)totals.counts.targets;
    cJSON_AddNumberToObject(record, "loss", totals.sums[OBJECTIVE_LOSS] / targets);
    cJSON_AddNumberToObject(record, "perplexity", exp(totals.sums[SUM_SURPRISE] / targets));
    cJSON_AddNumberToObject(record, "accuracy", totals.sums[SUM_CORRECT] / targets);
}

static void print_prediction(Buffer *line, const ObjectiveSettings *settings, const double *surprises, int targets) {
    (void)settings;
    double sum = 0;
    for (int i = 0; i < targets; i++)
        sum += surprises[i];
    buffer_printf(line, "\"loss\":%.9g,\"token_logprobs\":[", sum / targets);
    for (int i = 0; i < targets; i++)
        buffer_printf(line, i ? ",%.9g" : "%.9g", 0 - surprises[i]);
    buffer_append_text(line, "]");
}

const Objective NEXT_TOKEN = {
    .add_head = head_add_vocabulary,
    .denominator = denominator,
    .train = cross_entropy_train,
    .count_sums = count_sums,
    .count_results = count_results,
    .evaluate = evaluate,
    .add_metrics = add_metrics,
    .print_prediction = print_prediction,
};
