#include "server/cli/scores.h"

#include <math.h>

#include "runtime/common/spec/fields.h"
#include "server/text.h"

const Score SCORES[] = {
    {"loss", "loss", 4, false},
    {"perplexity", "perplexity", 2, false},
    {"accuracy", "accuracy", 1, true},
    {"exact_match", "exact match", 1, true},
    {"f1", "F1", 4, false},
    {"reward_accuracy", "reward accuracy", 1, true},
    {"reward_margin", "margin", 4, false},
    {"reward_chosen", "chosen", 4, false},
    {"reward_rejected", "rejected", 4, false},
    {0},
};

// Any other member of a command's metrics record is the program's own.
// clang-format off
static const char *const STEP_MEMBERS[] = {
    "id", "type", "attempt", "time", "step", "epoch", "loss", "grad_norm", "learning_rate", "batch_examples",
    "batch_tokens", "batch_target_tokens", "examples_seen", "tokens_seen", "target_tokens_seen", "effective_batch_size",
    "micro_batch_size", "workers", "tokens_per_second", NULL};
// clang-format on

static bool is_command(const cJSON *job) {
    return text_equals(json_string(job, "kind", NULL), "command");
}

static bool has_task(const cJSON *job, const char *task) {
    return !is_command(job) && text_equals(json_string(json_get(job, "spec"), "task", "causal_lm"), task);
}

// A model can get 99% of the tokens right and half of the answers wrong.
const char *score_name(const Score *score, const cJSON *job) {
    return text_equals(score->member, "accuracy") && has_task(job, "causal_lm") ? "token accuracy" : score->name;
}

bool score_is_in(const Score *score, const cJSON *record) {
    return isfinite(json_number(record, score->member, NAN));
}

void describe_score_value(Buffer *out, const Score *score, const cJSON *record) {
    double value = json_number(record, score->member, NAN);
    buffer_printf(out, "%.*f%s", score->decimals, score->is_share ? 100 * value : value, score->is_share ? "%" : "");
}

// Without a `member`, all of them.
static void describe_scores(Buffer *out, const cJSON *job, const cJSON *record, const char *member) {
    for (const Score *score = SCORES; score->member; score++) {
        if ((member && !text_equals(member, score->member)) || !score_is_in(score, record))
            continue;
        buffer_printf(out, "  %s ", score_name(score, job));
        describe_score_value(out, score, record);
    }
}

static void describe_own_metric(Buffer *out, const char *name, const cJSON *value) {
    if (cJSON_IsNumber(value))
        buffer_printf(out, "  %s %.4g", name, value->valuedouble);
}

bool steps_have_scores(const cJSON *job) {
    return is_command(job) || has_task(job, "dpo");
}

void describe_training_scores(Buffer *out, const cJSON *job) {
    describe_scores(out, job, json_get(job, "progress"), "loss");
}

void describe_step_scores(Buffer *out, const cJSON *job, const cJSON *step) {
    if (!is_command(job)) {
        describe_scores(out, job, step, "reward_accuracy");
        describe_scores(out, job, step, "reward_margin");
        return;
    }
    const cJSON *member;
    cJSON_ArrayForEach(member, step) {
        if (choice_index(STEP_MEMBERS, member->string) < 0)
            describe_own_metric(out, member->string, member);
    }
}

void describe_evaluation_scores(Buffer *out, const cJSON *job, const cJSON *evaluation) {
    describe_scores(out, job, evaluation, NULL);
    // Among a command's own, Transformers repeats the loss and the accuracy, as eval_loss and eval_accuracy.
    const cJSON *metric;
    cJSON_ArrayForEach(metric, json_get(evaluation, "metrics")) {
        const char *name = text_after(metric->string, "eval_") ? text_after(metric->string, "eval_") : metric->string;
        if (json_number(evaluation, name, NAN) != metric->valuedouble)
            describe_own_metric(out, name, metric);
    }
}
