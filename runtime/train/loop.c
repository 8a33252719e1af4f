#include "runtime/train/loop.h"

#include <math.h>
#include <stdio.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/memory.h"
#include "runtime/train/observe.h"
#include "runtime/train/reference.h"
#include "runtime/train/result.h"
#include "runtime/train/saving.h"
#include "runtime/train/step.h"

static bool has_steps_left(const Trainer *trainer) {
    return trainer->progress.step < trainer->plan.total_steps &&
           !progress_stops_early(&trainer->progress, &trainer->spec->args);
}

// The reference is the model as the job starts, so what is missing of it comes before any checkpoint's weights.
static bool load_weights(Trainer *trainer, bool *paused, Error *error) {
    const char *checkpoint;
    ReferenceScores reference;
    if (!checkpoint_choose(trainer, &checkpoint, error) || !reference_read(trainer, &reference, error))
        return false;
    if ((!checkpoint || !reference_is_whole(&reference)) &&
        !(checkpoint_load_start(trainer, error) && reference_complete(&reference, paused, error)))
        return false;
    return !checkpoint || *paused || checkpoint_load(trainer, checkpoint, error);
}

// What follows a step's update, or is left of that after a resume: observing, then saving.
static bool close_step(Trainer *trainer, Wishes wishes, bool *paused, Error *error) {
    const Arguments *args = &trainer->spec->args;
    TrainingProgress *progress = &trainer->progress;
    double score = INFINITY;
    if (!wishes.pause && observation_is_owed(progress) && !observe(trainer, &wishes.pause, &score, error))
        return false;
    bool more = has_steps_left(trainer) || observation_is_owed(progress);
    *paused = more && wishes.pause;
    if (progress->step == 0)
        return true;
    bool improved = score < progress->best_checkpoint_score;
    bool saves_best = args->load_best_model_at_end || args->save_strategy == STRATEGY_BEST;
    bool saves_last =
        progress_stops_early(progress, args) && timetable_saves_at(&trainer->timetable, trainer->plan.total_steps);
    bool keep = timetable_saves_at(&trainer->timetable, progress->step) || saves_last || (improved && saves_best);
    if (keep && improved) {
        progress->best_checkpoint_score = score;
        progress->best_checkpoint_step = progress->step;
    }
    bool goes_on = more && !*paused;
    if (keep || *paused || (goes_on && wishes.save_recovery))
        return (goes_on ? save_in_background : save_now)(trainer, !keep, error);
    return goes_on || save_finish(trainer, error);
}

static void tell_of_early_stop(const Trainer *trainer) {
    const TrainingProgress *progress = &trainer->progress;
    const Arguments *args = &trainer->spec->args;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "step", (double)progress->step);
    cJSON_AddNumberToObject(data, "best_step", (double)progress->best_step);
    char margin[48] = "";
    if (args->early_stopping_threshold > 0)
        snprintf(margin, sizeof margin, " by more than %g", args->early_stopping_threshold);
    int64_t waited = progress->evaluations_without_gain;
    link_send_event(
        trainer->team.link, "early_stopped", data,
        "Stopped early, at step %lld of %lld: %s has not improved%s for %lld evaluation%s. It was best at step %lld.",
        (long long)progress->step, (long long)trainer->plan.total_steps, args->metric_for_best_model, margin,
        (long long)waited, waited == 1 ? "" : "s", (long long)progress->best_step);
}

static bool run_steps(Trainer *trainer, bool *paused, Error *error) {
    TrainingProgress *progress = &trainer->progress;
    double saved_at = clock_monotonic(), interval = trainer->spec->recovery_interval_seconds;
    if (progress->step == 0)
        observation_incur(trainer);
    if (observation_is_owed(progress) && !close_step(trainer, (Wishes){0}, paused, error))
        return false;
    while (has_steps_left(trainer) && !*paused) {
        Wishes wishes = {.save_recovery = interval > 0 && clock_monotonic() - saved_at >= interval};
        if (!step_run(trainer, &wishes, error) || !save_check(trainer, error))
            return false;
        observation_incur(trainer);
        if (!close_step(trainer, wishes, paused, error))
            return false;
        if (trainer->saved_step == progress->step)
            saved_at = clock_monotonic();
    }
    if (!*paused && progress->step < trainer->plan.total_steps && team_is_first(&trainer->team))
        tell_of_early_stop(trainer);
    return true;
}

// Every rank finds these faults at the same point, so together they can still finish a save that is under way.
static bool fail_after_saving(Trainer *trainer, const Error *error) {
    const char *phase = pulse_snapshot().phase;
    Error later;
    if ((error->code == ERROR_NON_FINITE_LOSS || error->code == ERROR_COUNT_MISMATCH) && save_finish(trainer, &later))
        team_meet(&trainer->team, &later);
    pulse_enter(phase);
    return false;
}

bool training_loop(Trainer *trainer, Ending *ending, Error *error) {
    Backend *backend = trainer->team.backend;
    const TokenFile *train = trainer->inputs->train;
    *ending = (Ending){0};
    pulse_enter("loading");
    if (!plan_make(&trainer->spec->args, train ? token_file_totals(train).examples : 0, &trainer->plan, error))
        return false;
    trainer->timetable = timetable_make(&trainer->spec->args, &trainer->plan);
    trainer->settings = (ObjectiveSettings){&trainer->spec->args, trainer->inputs->classes, trainer->inputs->labels};
    // They meet at the end, so that no rank leaves the group while another still uses it.
    return team_open(&trainer->team, error) && memory_fit(trainer, error) &&
           load_weights(trainer, &ending->paused, error) &&
           (ending->paused || run_steps(trainer, &ending->paused, error) || fail_after_saving(trainer, error)) &&
           (ending->paused || result_export(trainer, &ending->artifacts_step, error)) &&
           team_meet(&trainer->team, error) && backend->ops->synchronize(backend, error);
}

void training_close(Trainer *trainer) {
    memory_close(trainer);
    team_close(&trainer->team);
}
