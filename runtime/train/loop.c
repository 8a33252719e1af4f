#include "runtime/train/loop.h"

#include <math.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/evaluate.h"
#include "runtime/train/memory.h"
#include "runtime/train/result.h"
#include "runtime/train/sample.h"
#include "runtime/train/step.h"

static void incur_observation(Trainer *trainer) {
    Progress *progress = &trainer->progress;
    bool due = timetable_evaluates_at(&trainer->timetable, progress->step);
    progress->owes_evaluation = due && trainer->inputs->eval;
    progress->owes_samples = (due || progress->step == 0) && sample_size(trainer).tokens > 0;
}

static bool owes_observation(const Progress *progress) {
    return progress->owes_evaluation || progress->owes_samples;
}

// Evaluates and samples, as far as that is owed and no pause cuts it short. Without an evaluation `score` stays.
static bool observe(Trainer *trainer, Wishes *wishes, double *score, Error *error) {
    Progress *progress = &trainer->progress;
    if (wishes->pause || !owes_observation(progress))
        return true;
    if ((progress->owes_evaluation && !evaluate(trainer, score, error)) ||
        (!progress->owes_evaluation && progress->owes_samples && !sample_prompts(trainer, error)))
        return false;
    // A pause that came meanwhile must not wait for another step.
    double sums[] = {link_pause_requested(trainer->link), trainer_is_first(trainer) && progress->owes_samples};
    if (!trainer_sum(trainer, sums, COUNT_OF(sums), error))
        return false;
    wishes->pause = sums[0] > 0;
    progress->owes_samples = sums[1] > 0;
    return true;
}

// What follows a step's update, or is left of that after a resume: observing, then saving.
static bool close_step(Trainer *trainer, Wishes wishes, bool *paused, Error *error) {
    const Arguments *args = &trainer->spec->args;
    Progress *progress = &trainer->progress;
    double score = INFINITY;
    if (!observe(trainer, &wishes, &score, error))
        return false;
    bool more = progress->step < trainer->plan.total_steps || owes_observation(progress);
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
    return !(keep || *paused || (more && wishes.save_recovery)) || checkpoint_save(trainer, !keep, error);
}

static bool run_steps(Trainer *trainer, bool *paused, Error *error) {
    Progress *progress = &trainer->progress;
    double saved_at = clock_monotonic(), interval = trainer->spec->recovery_interval_seconds;
    if (progress->step == 0)
        incur_observation(trainer);
    if (owes_observation(progress) && !close_step(trainer, (Wishes){0}, paused, error))
        return false;
    while (progress->step < trainer->plan.total_steps && !*paused) {
        Wishes wishes = {.save_recovery = interval > 0 && clock_monotonic() - saved_at >= interval};
        if (!step_run(trainer, &wishes, error))
            return false;
        incur_observation(trainer);
        if (!close_step(trainer, wishes, paused, error))
            return false;
        if (trainer->saved_step == progress->step)
            saved_at = clock_monotonic();
    }
    return true;
}

bool training_loop(Trainer *trainer, Ending *ending, Error *error) {
    const TokenFile *train = trainer->inputs->train;
    double barrier = 0; // no rank leaves the group while another still uses it
    *ending = (Ending){0};
    pulse_enter("loading");
    if (!plan_make(&trainer->spec->args, train ? token_file_totals(train).examples : 0, &trainer->plan, error))
        return false;
    trainer->timetable = timetable_make(&trainer->spec->args, &trainer->plan);
    return memory_open(trainer, error) && memory_fit(trainer, error) && checkpoint_resume(trainer, error) &&
           run_steps(trainer, &ending->paused, error) &&
           (ending->paused || result_export(trainer, &ending->artifacts_step, error)) &&
           trainer_sum(trainer, &barrier, 1, error) && trainer->backend->ops->synchronize(trainer->backend, error);
}
