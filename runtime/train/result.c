#include "runtime/train/result.h"

#include <unistd.h>

#include "runtime/common/base/pulse.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/export.h"
#include "runtime/train/saving.h"
#include "runtime/train/trained.h"

typedef struct {
    int64_t step;
    Path weights; // of the trainable tensors; empty while no file holds them
} Choice;

static bool choose_checkpoint(const Trainer *trainer, int64_t step, Choice *choice, Error *error) {
    Path folder;
    CheckpointManifest manifest;
    choice->step = step;
    return checkpoint_path(trainer->inputs, step, &folder, error) &&
           checkpoint_weights(trainer->inputs, folder.text, &manifest, &choice->weights, error);
}

// No further attempt would mend a damaged best checkpoint, so it gives way to the last step.
static bool choose(const Trainer *trainer, Choice *choice, Error *error) {
    int64_t last = trainer->progress.step, best = trainer->progress.best_checkpoint_step;
    if (trainer->spec->args.load_best_model_at_end && best && best != last) {
        if (!checkpoint_is_kept(trainer, best))
            error_set(error, ERROR_BAD_CHECKPOINT, "it was pruned for a better one, which was damaged");
        else if (choose_checkpoint(trainer, best, choice, error))
            return true;
        if (error->code != ERROR_BAD_CHECKPOINT)
            return false;
        link_send_event(trainer->team.link, "warning", NULL,
                        "The best checkpoint, that of step %lld, is damaged, so the result is the last step's: %s",
                        (long long)best, error->message);
    }
    *choice = (Choice){.step = last};
    return last == 0 || last != trainer->saved_step || choose_checkpoint(trainer, last, choice, error);
}

static void tell_of(const Trainer *trainer, const Export *export, int64_t step) {
    long long last = trainer->progress.step;
    if (step != last)
        link_send_event(trainer->team.link, "notice", NULL, "The result is the best checkpoint, that of step %lld.",
                        (long long)step);
    if (step != last && export->with_predictions)
        link_send_event(trainer->team.link, "warning", NULL,
                        "save_predictions scores the last step, %lld, and not the best checkpoint, that of step %lld",
                        last, (long long)step);
    Error change;
    if (trainer->inputs->source.lora && !export->merges && !inputs_check_base(trainer->inputs, &change))
        link_send_event(
            trainer->team.link, "warning", NULL,
            "the adapter fits the base weights that the job began with, and may not fit those there now: %s",
            change.message);
}

static bool export_choice(const Trainer *trainer, const Choice *choice, Error *error) {
    Export export = {.inputs = trainer->inputs,
                     .link = trainer->team.link,
                     .spec = trainer->spec,
                     .merges = trainer->inputs->lora.merge,
                     .form = trainer->spec->export,
                     .trained_path = choice->weights.text[0] ? choice->weights.text : NULL,
                     .with_predictions = trainer->spec->save_predictions && trainer->inputs->eval};
    bool must_keep = export.trained_path && export_alters_weights(&export);
    if ((must_keep && !trained_keep(trainer->inputs, choice->step, export.trained_path, error)) ||
        !export_artifacts(&export, error))
        return false;
    tell_of(trainer, &export, choice->step);
    return true;
}

// The first rank's error stands, whatever becomes of the save.
static bool rescue(Trainer *trainer) {
    if (trainer->saved_step != trainer->progress.step)
        save_now(trainer, true, &(Error){0});
    pulse_enter("exporting");
    return !team_is_first(&trainer->team);
}

static bool write_weights(Trainer *trainer, Path *path, Error *error) {
    const Team *team = &trainer->team;
    StateWriter writer = {0};
    if (!inputs_path(trainer->inputs, "weights.partial", path, error) ||
        (team_is_first(team) && !folder_remove(path->text, error)))
        return false;
    writer.files[OF_WEIGHTS].path = *path;
    bool written = state_writer_open(&writer, team, &trainer->optimizer, trainer->progress.step, NULL, error) &&
                   state_writer_write(&writer, error) && team_meet(team, error);
    state_writer_close(&writer);
    return written;
}

bool result_export(Trainer *trainer, int64_t *step, Error *error) {
    pulse_enter("exporting");
    bool first = team_is_first(&trainer->team);
    Choice choice = {0};
    bool chosen = first && choose(trainer, &choice, error);
    double from_device = chosen && choice.step > 0 && !choice.weights.text[0];
    if (!team_sum(&trainer->team, &from_device, 1, error) ||
        (from_device > 0 && !write_weights(trainer, &choice.weights, error)))
        return false;
    double failed = first && !(chosen && export_choice(trainer, &choice, error));
    if (first && from_device > 0)
        unlink(choice.weights.text);
    *step = choice.step;
    return team_sum(&trainer->team, &failed, 1, error) && (failed == 0 || rescue(trainer));
}
