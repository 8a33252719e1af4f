#include "runtime/train/checkpoint.h"

#include <dirent.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/base/pulse.h"
#include "runtime/train/manifest.h"
#include "runtime/train/state.h"

static const double FIRST_LOSS_SCALE = 65536;

bool checkpoint_path(const Inputs *inputs, int64_t step, Path *path, Error *error) {
    return path_format(path, error, "%s/checkpoints/step-%lld", inputs->folder, (long long)step);
}

bool checkpoint_weights(const Inputs *inputs, const char *folder, Path *path, Error *error) {
    Manifest manifest;
    return manifest_read(inputs, folder, &manifest, error) &&
           manifest_verify(folder, inputs_trained_file(inputs), manifest.weights_hash, path, error);
}

static bool write_manifest(const Manifest *manifest, const char *folder, int64_t *bytes, Error *error) {
    Path path;
    struct stat status;
    cJSON *json = manifest_to_json(manifest);
    bool written = path_format(&path, error, "%s/" MANIFEST_FILE, folder) && json_write_file(path.text, json, error);
    cJSON_Delete(json);
    if (written && stat(path.text, &status) == 0)
        *bytes += status.st_size;
    return written;
}

static bool write_folder(Trainer *trainer, const char *folder, int64_t *bytes, Error *error) {
    bool writes = trainer_is_first(trainer);
    Path path;
    WrittenFile weights, moments;
    if ((writes && !(folder_remove(folder, error) && folder_create(folder, error))) ||
        !path_format(&path, error, "%s/%s", folder, inputs_trained_file(trainer->inputs)) ||
        !state_write_weights(trainer, path.text, &weights, error) ||
        !path_format(&path, error, "%s/" MOMENTS_FILE, folder) ||
        !state_write_moments(trainer, path.text, &moments, error))
        return false;
    *bytes = weights.bytes + moments.bytes;
    Manifest manifest = {trainer->progress, trainer->inputs->identity, weights.hash, moments.hash};
    return !writes || write_manifest(&manifest, folder, bytes, error);
}

bool checkpoint_save(Trainer *trainer, bool recovery, Error *error) {
    pulse_enter("saving");
    const Progress *progress = &trainer->progress;
    Path path, partial;
    int64_t bytes;
    if (!checkpoint_path(trainer->inputs, progress->step, &path, error) ||
        !path_format(&partial, error, "%s.partial", path.text))
        return false;
    if (!trainer_is_first(trainer))
        return write_folder(trainer, partial.text, &bytes, error);
    // The job's folder is synced for the entry of checkpoints/, which may be new.
    if (!write_folder(trainer, partial.text, &bytes, error) || !folder_sync(trainer->inputs->folder, error) ||
        !folder_remove(path.text, error) || !file_publish(partial.text, path.text, error)) {
        Error ignored;
        folder_remove(partial.text, &ignored);
        folder_remove(path.text, &ignored);
        return false;
    }
    cJSON *message = channel_message("checkpoint");
    cJSON_AddNumberToObject(message, "step", (double)progress->step);
    cJSON_AddStringToObject(message, "path", path.text);
    cJSON_AddNumberToObject(message, "bytes", (double)bytes);
    cJSON_AddBoolToObject(message, "recovery", recovery);
    json_set(message, "best_step",
             progress->best_checkpoint_step ? cJSON_CreateNumber((double)progress->best_checkpoint_step)
                                            : cJSON_CreateNull());
    trainer_report(trainer, message);
    return true;
}

static const cJSON *offered_checkpoints(const Trainer *trainer) {
    return json_get(link_start(trainer->link), "checkpoints");
}

static bool is_offered(const Trainer *trainer, const char *name) {
    const cJSON *entry, *offered = offered_checkpoints(trainer);
    cJSON_ArrayForEach(entry, offered) {
        if (strcmp(basename(json_string(entry, "path", "")), name) == 0)
            return true;
    }
    return false;
}

// Saves that a crash cut short, or that finished but were never recorded. They only waste space, so failure is ignored.
static void remove_leftovers(const Trainer *trainer) {
    Path folder, path;
    Error ignored;
    DIR *listing = inputs_path(trainer->inputs, "checkpoints", &folder, &ignored) ? opendir(folder.text) : NULL;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (entry->d_name[0] != '.' && !is_offered(trainer, entry->d_name) &&
            path_format(&path, &ignored, "%s/%s", folder.text, entry->d_name))
            folder_remove(path.text, &ignored);
    if (listing)
        closedir(listing);
}

static bool verify(const Inputs *inputs, const char *folder, Error *error) {
    Manifest manifest;
    Path path;
    return manifest_read(inputs, folder, &manifest, error) &&
           manifest_verify(folder, inputs_trained_file(inputs), manifest.weights_hash, &path, error) &&
           manifest_verify(folder, MOMENTS_FILE, manifest.moments_hash, &path, error);
}

// Counts the damaged checkpoints before the first sound one, and tells the supervisor where training goes on.
static bool choose(Trainer *trainer, double *skipped, Error *error) {
    cJSON *message = channel_message("resumed"), *damaged = cJSON_AddArrayToObject(message, "damaged");
    const cJSON *entry, *offered = offered_checkpoints(trainer);
    cJSON_ArrayForEach(entry, offered) {
        const char *folder = json_string(entry, "path", "");
        if (verify(trainer->inputs, folder, error))
            break;
        if (error->code != ERROR_BAD_CHECKPOINT) {
            cJSON_Delete(message);
            return false;
        }
        fprintf(stderr, "a damaged checkpoint is left out: %s\n", error->message);
        Error ignored;
        folder_remove(folder, &ignored);
        cJSON_AddItemToArray(damaged, cJSON_CreateString(folder));
        ++*skipped;
    }
    cJSON_AddNumberToObject(message, "step", (double)json_integer(entry, "step", 0));
    remove_leftovers(trainer);
    trainer_report(trainer, message);
    return true;
}

static bool load(Trainer *trainer, const char *folder, Error *error) {
    Manifest manifest;
    Path path;
    TensorSet trained = {0}, moments = {0};
    bool loaded = manifest_read(trainer->inputs, folder, &manifest, error) &&
                  path_format(&path, error, "%s/%s", folder, inputs_trained_file(trainer->inputs)) &&
                  tensor_set_add_file(&trained, path.text, error) &&
                  path_format(&path, error, "%s/" MOMENTS_FILE, folder) &&
                  tensor_set_add_file(&moments, path.text, error) && state_load(trainer, &trained, &moments, error);
    if (loaded)
        trainer->progress = manifest.progress;
    tensor_set_free(&trained);
    tensor_set_free(&moments);
    return loaded;
}

bool checkpoint_resume(Trainer *trainer, Error *error) {
    double skipped = 0;
    if ((trainer_is_first(trainer) && !choose(trainer, &skipped, error)) || !trainer_sum(trainer, &skipped, 1, error))
        return false;
    trainer->progress =
        (Progress){.loss_scale = FIRST_LOSS_SCALE, .best_score = INFINITY, .best_checkpoint_score = INFINITY};
    const cJSON *entry = cJSON_GetArrayItem(offered_checkpoints(trainer), (int)skipped);
    return entry ? load(trainer, json_string(entry, "path", ""), error) : state_load(trainer, NULL, NULL, error);
}
