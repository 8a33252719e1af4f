#include "runtime/train/loop.h"

#include <math.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/memory.h"
#include "runtime/train/observe.h"
#include "runtime/train/result.h"
#include "runtime/train/saving.h"
#include "runtime/train/step.h"

// What follows a step's update, or is left of that after a resume: observing, then saving.
static bool close_step(Trainer *trainer, Wishes wishes, bool *paused, Error *error) {
    const Arguments *args = &trainer->spec->args;
    TrainingProgress *progress = &trainer->progress;
    double score = INFINITY;
    if (!wishes.pause && observation_is_owed(progress) && !observe(trainer, &wishes.pause, &score, error))
        return false;
    bool more = progress->step < trainer->plan.total_steps || observation_is_owed(progress);
    *paused = more && wishes.pause;
    if (progress->step == 0)
        return true;
    bool improved = score < progress->best_checkpoint_score;
    bool saves_best = args->load_best_model_at_end || args->save_strategy == STRATEGY_BEST;
    bool keep = timetable_saves_at(&trainer->timetable, progress->step) || (improved && saves_best);
    if (keep && improved) {
        progress->best_checkpoint_score = score;
        progress->best_checkpoint_step = progress->step;
    }
    bool goes_on = more && !*paused;
    if (keep || *paused || (goes_on && wishes.save_recovery))
        return (goes_on ? save_in_background : save_now)(trainer, !keep, error);
    return goes_on || save_finish(trainer, error);
}

static bool run_steps(Trainer *trainer, bool *paused, Error *error) {
    TrainingProgress *progress = &trainer->progress;
    double saved_at = clock_monotonic(), interval = trainer->spec->recovery_interval_seconds;
    if (progress->step == 0)
        observation_incur(trainer);
    if (observation_is_owed(progress) && !close_step(trainer, (Wishes){0}, paused, error))
        return false;
    while (progress->step < trainer->plan.total_steps && !*paused) {
        Wishes wishes = {.save_recovery = interval > 0 && clock_monotonic() - saved_at >= interval};
        if (!step_run(trainer, &wishes, error) || !save_check(trainer, error))
            return false;
        observation_incur(trainer);
        if (!close_step(trainer, wishes, paused, error))
            return false;
        if (trainer->saved_step == progress->step)
            saved_at = clock_monotonic();
    }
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
    // They meet at the end, so that no rank leaves the group while another still uses it.
    return team_open(&trainer->team, error) && memory_fit(trainer, error) && checkpoint_resume(trainer, error) &&
           (run_steps(trainer, &ending->paused, error) || fail_after_saving(trainer, error)) &&
           (ending->paused || result_export(trainer, &ending->artifacts_step, error)) &&
           team_meet(&trainer->team, error) && backend->ops->synchronize(backend, error);
}

void training_close(Trainer *trainer) {
    memory_close(trainer);
    team_close(&trainer->team);
}
