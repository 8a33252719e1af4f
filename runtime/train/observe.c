#include "runtime/train/observe.h"

#include <math.h>

#include "runtime/common/base/clock.h"
#include "runtime/train/evaluate.h"
#include "runtime/train/sample.h"

void observation_incur(Trainer *trainer) {
    TrainingProgress *progress = &trainer->progress;
    bool due = timetable_evaluates_at(&trainer->timetable, progress->step);
    bool has_prompts = sample_size(trainer->inputs, trainer->spec->sample_max_new_tokens).tokens > 0;
    progress->owes_evaluation = due && trainer->inputs->eval;
    progress->owes_samples = (due || progress->step == 0) && has_prompts;
}

bool observation_is_owed(const TrainingProgress *progress) {
    return progress->owes_evaluation || progress->owes_samples;
}

static void report_evaluation(const Trainer *trainer, const EvaluationResult *result, bool best, double seconds) {
    int64_t step = trainer->progress.step;
    cJSON *message = channel_message("evaluation"), *record = cJSON_AddObjectToObject(message, "record");
    cJSON_AddBoolToObject(message, "best", best);
    cJSON_AddNumberToObject(record, "step", (double)step);
    cJSON_AddNumberToObject(record, "epoch", plan_epoch(&trainer->plan, step));
    cJSON_AddNumberToObject(record, "time", clock_unix());
    trainer->inputs->objective->add_metrics(record, result->sums, result->counts);
    cJSON_AddNumberToObject(record, "examples", (double)result->counts.examples);
    cJSON_AddNumberToObject(record, "tokens", (double)result->counts.tokens);
    cJSON_AddNumberToObject(record, "target_tokens", (double)result->counts.targets);
    cJSON_AddNumberToObject(record, "seconds", seconds);
    team_report(&trainer->team, message);
}

static bool run_evaluation(Trainer *trainer, double *score, Error *error) {
    const Arguments *args = &trainer->spec->args;
    TrainingProgress *progress = &trainer->progress;
    bool predicts = trainer->spec->save_predictions && progress->step == trainer->plan.total_steps;
    EvaluationRequest request = {&trainer->team, &trainer->evaluation, trainer->inputs->objective,
                                 predicts ? trainer->inputs->folder : NULL};
    EvaluationResult result;
    double start = clock_monotonic();
    if (!evaluate(request, progress->step, &result, error))
        return false;
    if (result.abandoned)
        return true;
    *score = trainer->inputs->objective->rank_by(args->metric_for_best_model, result.sums, result.counts) *
             (args->greater_is_better ? -1 : 1);
    report_evaluation(trainer, &result, *score < progress->best_score, clock_monotonic() - start);
    progress->best_score = fmin(progress->best_score, *score);
    progress->owes_evaluation = false;
    return true;
}

static bool run_samples(Trainer *trainer, Error *error) {
    SampleRequest request = {&trainer->team, &trainer->evaluation, trainer->inputs,
                             trainer->spec->sample_max_new_tokens, trainer->progress.step};
    return sample_prompts(&request, &trainer->progress.owes_samples, error);
}

bool observe(Trainer *trainer, bool *pause, double *score, Error *error) {
    TrainingProgress *progress = &trainer->progress;
    bool first = team_is_first(&trainer->team);
    if ((progress->owes_evaluation && !run_evaluation(trainer, score, error)) ||
        (!progress->owes_evaluation && progress->owes_samples && !run_samples(trainer, error)))
        return false;
    // A pause that came meanwhile must not wait for another step.
    double sums[] = {link_pause_requested(trainer->team.link), first && progress->owes_samples};
    if (!team_sum(&trainer->team, sums, COUNT_OF(sums), error))
        return false;
    *pause = sums[0] > 0;
    progress->owes_samples = sums[1] > 0;
    return true;
}
