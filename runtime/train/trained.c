#include "runtime/train/trained.h"

#include <string.h>
#include <unistd.h>

#include "runtime/train/checkpoint.h"

#define KEPT_FOLDER "trained"
#define KEPT_RECORD "trained.json"

enum { KEPT_VERSION = 1 };

bool link_or_copy(const char *from, const char *folder, const char *name, Error *error) {
    Path to;
    return path_format(&to, error, "%s/%s", folder, name) &&
           (link(from, to.text) == 0 || file_copy(from, to.text, error));
}

static bool write_record(const char *folder, int64_t step, const Digest *hash, Error *error) {
    Path path;
    cJSON *record = cJSON_CreateObject();
    bool written = ((json_set(record, "version", cJSON_CreateNumber(KEPT_VERSION)) &&
                     json_set(record, "step", cJSON_CreateNumber((double)step)) &&
                     json_set(record, "hash", cJSON_CreateString(hash->hex))) ||
                    fail_memory(error)) &&
                   path_format(&path, error, "%s/" KEPT_RECORD, folder) && json_write_file(path.text, record, error);
    cJSON_Delete(record);
    return written;
}

bool trained_keep(const Inputs *inputs, int64_t step, const char *path, Error *error) {
    Path draft, folder;
    Digest hash;
    return inputs_path(inputs, KEPT_FOLDER ".partial", &draft, error) &&
           inputs_path(inputs, KEPT_FOLDER, &folder, error) && hash_file(path, ERROR_IO, &hash, error) &&
           folder_remove(draft.text, error) && folder_create(draft.text, error) &&
           link_or_copy(path, draft.text, inputs_trained_file(inputs), error) &&
           write_record(draft.text, step, &hash, error) && folder_remove(folder.text, error) &&
           file_publish(draft.text, folder.text, error);
}

static bool find_in_folder(Inputs *inputs, const char *folder, Path *path, Error *error) {
    bool exists, is_merged = false;
    if (!path_format(path, error, "%s/%s/%s", inputs->folder, folder, inputs_trained_file(inputs)) ||
        !file_exists(path->text, &exists, error))
        return false;
    Path whole;
    if (!exists && (!path_format(&whole, error, "%s/%s/" WHOLE_MODEL_FILE, inputs->folder, folder) ||
                    !file_exists(whole.text, &is_merged, error)))
        return false;
    if (!is_merged)
        return exists || fail(error, ERROR_IO, "%s is missing", path->text);
    *path = whole;
    return inputs_drop_adapter(inputs, error);
}

static bool check_kept(const cJSON *record, const char *path, Error *error) {
    Digest hash;
    if (json_integer(record, "version", 0) != KEPT_VERSION)
        return fail(error, ERROR_INPUTS_CHANGED, "%s was kept by a later Lockstep", path);
    return hash_file(path, ERROR_IO, &hash, error) &&
           (strcmp(hash.hex, json_string(record, "hash", "")) == 0 ||
            fail(error, ERROR_BAD_CHECKPOINT, "%s has changed since it was trained", path));
}

static bool check_unrounded(const Inputs *inputs, const char *path, Error *error) {
    const Layout *layout = &inputs->network.layout;
    TensorSet set = {0};
    bool sound = tensor_set_add_file(&set, path, error);
    for (const Tensor *tensor = layout->tensors; sound && tensor < layout->tensors + layout->tensor_count; tensor++) {
        const StoredTensor *stored = tensor_set_find(&set, name_in_checkpoint(layout, tensor).text);
        if (stored && stored->dtype != DTYPE_F32)
            sound = fail(error, ERROR_BAD_CHECKPOINT,
                         "%s is rounded to %s, and the weights that it was made from are gone from %s/" KEPT_FOLDER,
                         path, dtype_name(stored->dtype), inputs->folder);
    }
    tensor_set_free(&set);
    return sound;
}

static bool find_without_checkpoint(Inputs *inputs, int64_t step, TrainedWeights *found, Error *error) {
    Path path;
    bool exists;
    cJSON *record = NULL;
    if (!inputs_path(inputs, KEPT_FOLDER "/" KEPT_RECORD, &path, error) || !file_exists(path.text, &exists, error) ||
        (exists && !(record = json_read_file(path.text, ERROR_BAD_CHECKPOINT, error))))
        return false;
    bool is_kept = json_integer(record, "step", 0) == step;
    found->place = is_kept ? TRAINED_KEPT : TRAINED_IN_ARTIFACTS;
    bool sound =
        find_in_folder(inputs, is_kept ? KEPT_FOLDER : "artifacts", &found->path, error) &&
        (is_kept ? check_kept(record, found->path.text, error) : check_unrounded(inputs, found->path.text, error));
    cJSON_Delete(record);
    return sound;
}

bool trained_find(Inputs *inputs, int64_t step, const char *checkpoint, TrainedWeights *found, Error *error) {
    *found = (TrainedWeights){.place = TRAINED_NOWHERE};
    if (!checkpoint)
        return step == 0 || find_without_checkpoint(inputs, step, found, error);
    CheckpointManifest manifest;
    if (!checkpoint_weights(inputs, checkpoint, &manifest, &found->path, error))
        return false;
    found->place = TRAINED_IN_CHECKPOINT;
    found->progress = manifest.progress;
    return true;
}
