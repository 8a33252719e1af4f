#include "runtime/train/loop.h"

#include <math.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/pulse.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/evaluate.h"
#include "runtime/train/export.h"
#include "runtime/train/memory.h"
#include "runtime/train/sample.h"
#include "runtime/train/state.h"
#include "runtime/train/step.h"

// Evaluates and samples if this step calls for it. The score is infinite without an evaluation.
static bool observe(Trainer *trainer, double *score, Error *error) {
    int64_t step = trainer->progress.step;
    bool due = settings_evaluates_at(&trainer->settings, step);
    *score = INFINITY;
    return (!due || !trainer->inputs->eval || evaluate(trainer, score, error)) &&
           (!(due || step == 0) || sample_prompts(trainer, error));
}

// An evaluation may be long. A pause that was asked for during it must not wait for another step as well.
static bool agree_on_late_pause(Trainer *trainer, Wishes *wishes, Error *error) {
    if (!settings_evaluates_at(&trainer->settings, trainer->progress.step))
        return true;
    double asked = link_pause_requested(trainer->link);
    if (!trainer_sum(trainer, &asked, 1, error))
        return false;
    wishes->pause |= asked > 0;
    return true;
}

// Runs the remaining steps. Sets `saved_step` to the last one that a checkpoint holds.
static bool run_steps(Trainer *trainer, int64_t *saved_step, bool *paused, Error *error) {
    const Settings *settings = &trainer->settings;
    Progress *progress = &trainer->progress;
    double saved_at = clock_monotonic(), score;
    *saved_step = progress->step;
    if (progress->step == 0 && !observe(trainer, &score, error))
        return false;
    while (progress->step < settings->plan.total_steps && !*paused) {
        double interval = settings->recovery_interval_seconds;
        Wishes wishes = {.save_recovery = interval > 0 && clock_monotonic() - saved_at >= interval};
        if (!step_run(trainer, &wishes, error) || !observe(trainer, &score, error) ||
            !agree_on_late_pause(trainer, &wishes, error))
            return false;

        bool more = progress->step < settings->plan.total_steps, improved = score < progress->best_checkpoint_score;
        bool keep = settings_saves_at(settings, progress->step) || (improved && settings->save_best);
        if (keep && improved) {
            progress->best_checkpoint_score = score;
            progress->best_checkpoint_step = progress->step;
        }
        *paused = more && wishes.pause;
        if (keep || *paused || (more && wishes.save_recovery)) {
            if (!checkpoint_save(trainer, !keep, error))
                return false;
            *saved_step = progress->step;
            saved_at = clock_monotonic();
        }
    }
    return true;
}

static bool export_checkpoint(Trainer *trainer, Export export, int64_t step, Error *error) {
    Path folder, path;
    if (!checkpoint_path(trainer->inputs, step, &folder, error) ||
        !checkpoint_weights(trainer->inputs, folder.text, &path, error))
        return false;
    if (step != trainer->progress.step)
        link_send_event(trainer->link, "notice", NULL, "The result is the best checkpoint, that of step %lld.",
                        (long long)step);
    export.trained_path = path.text;
    return export_artifacts(&export, error);
}

static bool export_from_device(Trainer *trainer, Export export, Error *error) {
    Path path;
    WrittenFile file;
    if (!inputs_path(trainer->inputs, "weights.partial", &path, error))
        return false;
    if (!trainer_is_first(trainer))
        return state_write_weights(trainer, path.text, &file, error);
    unlink(path.text);
    export.trained_path = path.text;
    bool exported = state_write_weights(trainer, path.text, &file, error) && export_artifacts(&export, error);
    unlink(path.text);
    return exported;
}

// Leaves `exported` false if the checkpoint is damaged, which no further attempt would mend. Collective.
static bool export_best(Trainer *trainer, Export export, bool *exported, Error *error) {
    int64_t step = trainer->progress.best_checkpoint_step;
    double damaged = trainer_is_first(trainer) && !export_checkpoint(trainer, export, step, error);
    if (damaged > 0 && error->code != ERROR_BAD_CHECKPOINT)
        return false;
    if (damaged > 0)
        link_send_event(trainer->link, "warning", NULL,
                        "The best checkpoint, that of step %lld, is damaged, so the result is the last step's: %s",
                        (long long)step, error->message);
    if (!trainer_sum(trainer, &damaged, 1, error))
        return false;
    *exported = damaged == 0;
    return true;
}

static bool export_result(Trainer *trainer, int64_t saved_step, Error *error) {
    pulse_enter("exporting");
    const Settings *settings = &trainer->settings;
    int64_t step = trainer->progress.step, best = trainer->progress.best_checkpoint_step;
    Export export = {.inputs = trainer->inputs,
                     .seed = settings->seed,
                     .with_predictions = settings->save_predictions && trainer->inputs->eval};
    bool exported = false;
    if (settings->load_best && best && best != step && !export_best(trainer, export, &exported, error))
        return false;
    if (exported)
        return true;
    if (step != saved_step)
        return export_from_device(trainer, export, error);
    return !trainer_is_first(trainer) ||
           (step == 0 ? export_artifacts(&export, error) : export_checkpoint(trainer, export, step, error));
}

bool training_loop(Trainer *trainer, bool *paused, Error *error) {
    const TokenFile *train = trainer->inputs->train;
    int64_t saved_step;
    double barrier = 0; // no rank leaves the group while another still uses it
    *paused = false;
    pulse_enter("loading");
    return settings_read(json_get(link_start(trainer->link), "spec"), train ? token_file_totals(train).examples : 0,
                         &trainer->settings, error) &&
           memory_open(trainer, error) && memory_fit(trainer, error) && checkpoint_resume(trainer, error) &&
           run_steps(trainer, &saved_step, paused, error) && (*paused || export_result(trainer, saved_step, error)) &&
           trainer_sum(trainer, &barrier, 1, error) && trainer->backend->ops->synchronize(trainer->backend, error);
}
