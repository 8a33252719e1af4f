#include "runtime/train/observe.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"
#include "runtime/train/evaluate.h"
#include "runtime/train/sample.h"

void observation_incur(Trainer *trainer) {
    TrainingProgress *progress = &trainer->progress;
    bool due = timetable_evaluates_at(&trainer->timetable, progress->step);
    bool has_prompts = sample_count(trainer->inputs) > 0;
    progress->owes_evaluation = due && trainer->inputs->eval;
    progress->owes_samples = (due || progress->step == 0) && has_prompts;
}

bool observation_is_owed(const TrainingProgress *progress) {
    return progress->owes_evaluation || progress->owes_samples;
}

static bool ranks_by_perplexity(const Arguments *args) {
    return strcmp(args->metric_for_best_model, "perplexity") == 0;
}

// The perplexity can overflow, so its logarithm stands for it. That is the loss, unless labels are smoothed.
static double log_perplexity(const Arguments *args, const cJSON *record) {
    double perplexity = json_number(record, "perplexity", NAN);
    return args->label_smoothing_factor == 0 ? json_number(record, "loss", NAN)
                                             : log(isinf(perplexity) ? DBL_MAX : perplexity);
}

static double score_of(const Arguments *args, const cJSON *record) {
    double metric = ranks_by_perplexity(args) ? log_perplexity(args, record)
                                              : json_number(record, args->metric_for_best_model, NAN);
    return metric * (args->greater_is_better ? -1 : 1);
}

// As Transformers' callback, it measures from the best so far, which a gain below the threshold moves too.
static bool is_gain(const Arguments *args, double score, double best) {
    double gain = ranks_by_perplexity(args) ? fabs(exp(fabs(best)) - exp(fabs(score))) : best - score;
    return score < best && !(gain <= args->early_stopping_threshold);
}

static bool may_be_last(const Trainer *trainer) {
    return trainer->progress.step == trainer->plan.total_steps ||
           trainer->progress.evaluations_without_gain + 1 == trainer->spec->args.early_stopping_patience;
}

// As in Trainer, the evaluation before training sets no mark to beat: no checkpoint could give its weights.
static void take_score(Trainer *trainer, double score) {
    TrainingProgress *progress = &trainer->progress;
    progress->owes_evaluation = false;
    progress->best_score = fmin(progress->best_score, score);
    if (progress->step == 0)
        return;
    if (is_gain(&trainer->spec->args, score, progress->best_trained_score))
        progress->evaluations_without_gain = 0;
    else
        progress->evaluations_without_gain++;
    if (score < progress->best_trained_score) {
        progress->best_trained_score = score;
        progress->best_step = progress->step;
    }
}

static bool evaluate_and_answer(Trainer *trainer, cJSON *record, bool *abandoned, Error *error) {
    const Arguments *args = &trainer->spec->args;
    bool predicts = trainer->spec->save_predictions && may_be_last(trainer);
    Exam exam = {0};
    EvaluationRequest request = {&trainer->team, &trainer->evaluation, trainer->progress.step,
                                 predicts ? trainer->inputs->folder : NULL, args->predict_with_generate ? &exam : NULL};
    pulse_enter("evaluating");
    bool evaluated = (!request.exam || exam_open(&exam, &trainer->generation, trainer->inputs,
                                                 args->generation_max_new_tokens, error)) &&
                     evaluate(request, record, abandoned, error);
    exam_close(&exam);
    return evaluated;
}

static bool run_evaluation(Trainer *trainer, double *score, Error *error) {
    TrainingProgress *progress = &trainer->progress;
    bool abandoned = true;
    cJSON *message = channel_message("evaluation"), *record = cJSON_AddObjectToObject(message, "record");
    cJSON_AddNumberToObject(record, "step", (double)progress->step);
    cJSON_AddNumberToObject(record, "epoch", plan_epoch(&trainer->plan, progress->step));
    double start = clock_monotonic();
    bool evaluated = evaluate_and_answer(trainer, record, &abandoned, error) &&
                     (abandoned || !isnan(*score = score_of(&trainer->spec->args, record)) || fail_memory(error));
    if (!evaluated || abandoned) {
        cJSON_Delete(message);
        return evaluated;
    }
    cJSON_AddNumberToObject(record, "time", clock_unix());
    cJSON_AddNumberToObject(record, "seconds", clock_monotonic() - start);
    cJSON_AddBoolToObject(message, "best", *score < progress->best_score);
    team_report(&trainer->team, message);
    take_score(trainer, *score);
    return true;
}

static bool run_samples(Trainer *trainer, Error *error) {
    SampleRequest request = {&trainer->generation, trainer->inputs, trainer->spec->sample_max_new_tokens,
                             trainer->progress.step};
    return sample_prompts(&request, &trainer->progress.owes_samples, error);
}

bool observe(Trainer *trainer, bool *pause, double *score, Error *error) {
    TrainingProgress *progress = &trainer->progress;
    if ((progress->owes_evaluation && !run_evaluation(trainer, score, error)) ||
        (!progress->owes_evaluation && progress->owes_samples && !run_samples(trainer, error)))
        return false;
    // A pause that came meanwhile must not wait for another step.
    double requests = link_pause_requested(trainer->team.link);
    if (!team_sum(&trainer->team, &requests, 1, error))
        return false;
    *pause = requests > 0;
    return true;
}
