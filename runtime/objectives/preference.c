// A token's gradient depends on both answers of its pair, so the head runs twice: once for the answers' scores, from
// which the host weighs every target, and once more for the weighted cross-entropy.
#include "runtime/objectives/preference.h"

#include "runtime/objectives/cross_entropy.h"
#include "runtime/objectives/pair_loss.h"

// What is summed over pairs. These are a pair's results too.
enum { SUM_REWARDS = OBJECTIVE_LOSS + 1, SUM_WINS = SUM_REWARDS + PAIR, SUM_COUNT };
_Static_assert(SUM_COUNT <= (int)MAX_STEP_SUMS, "a step reports them all");

static int64_t denominator(ExampleCounts counts) {
    return counts.examples;
}

static int64_t count_sums(const ObjectiveSettings *settings) {
    (void)settings;
    return SUM_COUNT;
}

static int count_results(const ObjectiveSettings *settings, int targets) {
    (void)settings;
    (void)targets;
    return SUM_COUNT;
}

// Takes a pair's targets from the front of `*losses`.
static void score_pair(const BatchExample *pair, float **losses, double scores[PAIR]) {
    for (int side = 0; side < PAIR; side++) {
        scores[side] = 0;
        for (int target = 0; target < pair->targets[side]; target++)
            scores[side] -= *(*losses)++;
    }
}

bool preference_score_answers(const ObjectiveBatch *batch, double (*scores)[PAIR], Error *error) {
    float *losses = batch->scratch;
    if (!cross_entropy_fetch(&batch->pass, 0, losses, error))
        return false;
    for (int i = 0; i < batch->count; i++)
        score_pair(&batch->examples[i], &losses, scores[i]);
    return true;
}

typedef struct {
    PairLoss loss;
    double terms[SUM_COUNT];
} PairVerdict;

// Takes the pair's targets from the front of `*losses`, and adds its terms to `sums`.
static PairVerdict judge(const Arguments *args, const BatchExample *pair, float **losses, double *sums) {
    double gains[PAIR];
    PairVerdict verdict;
    score_pair(pair, losses, gains);
    for (int side = 0; side < PAIR; side++) {
        gains[side] -= pair->reference[side];
        verdict.terms[SUM_REWARDS + side] = args->beta * gains[side];
    }
    verdict.loss = pair_loss(args, gains, pair->targets);
    verdict.terms[OBJECTIVE_LOSS] = verdict.loss.value;
    verdict.terms[SUM_WINS] = gains[CHOSEN] > gains[REJECTED];
    for (int i = 0; i < SUM_COUNT; i++)
        sums[i] += verdict.terms[i];
    return verdict;
}

static bool train(const ObjectiveBatch *batch, ObjectiveStep step, Error *error) {
    const Pass *pass = &batch->pass;
    float *losses = batch->scratch, *weights = batch->scratch;
    if (!cross_entropy_fetch(pass, 0, losses, error))
        return false;
    // A pair's weights take the place of its losses.
    for (const BatchExample *pair = batch->examples; pair < batch->examples + batch->count; pair++) {
        PairVerdict verdict = judge(batch->settings->args, pair, &losses, step.sums);
        for (int side = 0; side < PAIR; side++)
            for (int target = 0; target < pair->targets[side]; target++)
                *weights++ = (float)-verdict.loss.slopes[side];
    }
    cross_entropy_backward(pass, step.scale, batch->scratch);
    return true;
}

static bool evaluate(const ObjectiveBatch *batch, double *sums, float *results, Error *error) {
    float *losses = batch->scratch;
    if (!cross_entropy_fetch(&batch->pass, 0, losses, error))
        return false;
    for (const BatchExample *pair = batch->examples; pair < batch->examples + batch->count; pair++) {
        PairVerdict verdict = judge(batch->settings->args, pair, &losses, sums);
        for (int i = 0; i < SUM_COUNT; i++)
            *results++ = (float)verdict.terms[i];
    }
    return true;
}

static void add_rewards(cJSON *record, ObjectiveTotals totals) {
    const double *rewards = totals.sums + SUM_REWARDS;
    double pairs = (double)totals.counts.examples;
    cJSON_AddNumberToObject(record, "reward_chosen", rewards[CHOSEN] / pairs);
    cJSON_AddNumberToObject(record, "reward_rejected", rewards[REJECTED] / pairs);
    cJSON_AddNumberToObject(record, "reward_margin", (rewards[CHOSEN] - rewards[REJECTED]) / pairs);
    cJSON_AddNumberToObject(record, "reward_accuracy", totals.sums[SUM_WINS] / pairs);
}

static void add_metrics(cJSON *record, ObjectiveTotals totals) {
    cJSON_AddNumberToObject(record, "loss", totals.sums[OBJECTIVE_LOSS] / (double)totals.counts.examples);
    add_rewards(record, totals);
}

static void print_prediction(Buffer *line, const ObjectiveSettings *settings, const double *results, int count) {
    (void)settings;
    (void)count;
    const double *rewards = results + SUM_REWARDS;
    buffer_printf(line, "\"loss\":%.9g,\"reward_chosen\":%.9g,\"reward_rejected\":%.9g,\"reward_margin\":%.9g",
                  results[OBJECTIVE_LOSS], rewards[CHOSEN], rewards[REJECTED], rewards[CHOSEN] - rewards[REJECTED]);
}

const Objective PREFERENCE = {
    .add_head = head_add_vocabulary,
    .compares_pairs = true,
    .denominator = denominator,
    .train = train,
    .step_sums = SUM_COUNT,
    .add_step_metrics = add_rewards,
    .count_sums = count_sums,
    .count_results = count_results,
    .evaluate = evaluate,
    .add_metrics = add_metrics,
    .print_prediction = print_prediction,
};
