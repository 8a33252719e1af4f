#include "runtime/train/checkpoint.h"

#include <math.h>
#include <stdio.h>

#include "runtime/common/base/pulse.h"
#include "runtime/train/state.h"

static const double FIRST_LOSS_SCALE = 65536;

bool checkpoint_path(const Inputs *inputs, int64_t step, Path *path, Error *error) {
    return path_format(path, error, "%s/checkpoints/step-%lld", inputs->folder, (long long)step);
}

bool checkpoint_weights(const Inputs *inputs, const char *folder, CheckpointManifest *manifest, Path *path,
                        Error *error) {
    return manifest_read(inputs, folder, manifest, error) &&
           path_format(path, error, "%s/%s", folder, inputs_trained_file(inputs)) &&
           manifest_verify(manifest, manifest->weights_hash, path->text, error);
}

static const cJSON *offered_checkpoints(const Trainer *trainer) {
    return json_get(link_start(trainer->team.link), "checkpoints");
}

bool checkpoint_is_kept(const Trainer *trainer, int64_t step) {
    const cJSON *entry, *offered = offered_checkpoints(trainer);
    cJSON_ArrayForEach(entry, offered) {
        if (json_integer(entry, "step", 0) == step)
            return true;
    }
    return step > trainer->resumed_step;
}

static bool verify(const Inputs *inputs, const char *folder, Error *error) {
    CheckpointManifest manifest;
    Path path;
    return checkpoint_weights(inputs, folder, &manifest, &path, error) &&
           path_format(&path, error, "%s/" MOMENTS_FILE, folder) &&
           manifest_verify(&manifest, manifest.moments_hash, path.text, error);
}

// Counts the damaged checkpoints before the first sound one, and tells the supervisor where training goes on.
static bool choose(Trainer *trainer, double *skipped, Error *error) {
    const cJSON *entry, *offered = offered_checkpoints(trainer);
    cJSON_ArrayForEach(entry, offered) {
        const char *folder = json_string(entry, "path", "");
        if (verify(trainer->inputs, folder, error))
            break;
        if (error->code == ERROR_IO)
            return fail_within(error, ERROR_IO, "nothing was removed, so resume when the checkpoint can be read");
        if (error->code != ERROR_BAD_CHECKPOINT)
            return false;
        fprintf(stderr, "a damaged checkpoint is left out: %s\n", error->message);
        ++*skipped;
    }
    cJSON *message = channel_message("resumed");
    cJSON_AddNumberToObject(message, "step", (double)json_integer(entry, "step", 0));
    team_report(&trainer->team, message);
    return true;
}

// Both sets are NULL for the starting weights.
static bool load_state(Trainer *trainer, const TensorSet *trained, const TensorSet *moments, Error *error) {
    ModelSource source = trainer->inputs->source;
    source.trained = trained;
    pulse_enter("loading");
    return state_load(&trainer->team, &trainer->optimizer, &source, (uint64_t)trainer->spec->args.seed, moments,
                      error) &&
           inputs_check_mapped(trainer->inputs, error);
}

bool checkpoint_load_start(Trainer *trainer, Error *error) {
    return load_state(trainer, NULL, NULL, error);
}

bool checkpoint_load(Trainer *trainer, const char *folder, Error *error) {
    CheckpointManifest manifest;
    Path path;
    TensorSet trained = {0}, moments = {0};
    bool loaded = manifest_read(trainer->inputs, folder, &manifest, error) &&
                  path_format(&path, error, "%s/%s", folder, inputs_trained_file(trainer->inputs)) &&
                  tensor_set_add_file(&trained, path.text, error) &&
                  path_format(&path, error, "%s/" MOMENTS_FILE, folder) &&
                  tensor_set_add_file(&moments, path.text, error) && load_state(trainer, &trained, &moments, error);
    if (loaded)
        trainer->progress = manifest.progress;
    tensor_set_free(&trained);
    tensor_set_free(&moments);
    return loaded;
}

bool checkpoint_choose(Trainer *trainer, const char **folder, Error *error) {
    double skipped = 0;
    if ((team_is_first(&trainer->team) && !choose(trainer, &skipped, error)) ||
        !team_sum(&trainer->team, &skipped, 1, error))
        return false;
    trainer->progress = (TrainingProgress){.loss_scale = FIRST_LOSS_SCALE,
                                           .best_score = INFINITY,
                                           .best_trained_score = INFINITY,
                                           .best_checkpoint_score = INFINITY};
    const cJSON *entry = cJSON_GetArrayItem(offered_checkpoints(trainer), (int)skipped);
    trainer->resumed_step = trainer->saved_step = json_integer(entry, "step", 0);
    pulse_set_step(trainer->resumed_step);
    *folder = entry ? json_string(entry, "path", "") : NULL;
    return true;
}
