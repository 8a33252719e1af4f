#include "runtime/train/trained.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/train/checkpoint.h"

#define RESULT_FOLDER "artifacts"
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

static bool read_record(const Inputs *inputs, cJSON **record, Error *error) {
    Path path;
    bool exists;
    *record = NULL;
    return inputs_path(inputs, KEPT_FOLDER "/" KEPT_RECORD, &path, error) && file_exists(path.text, &exists, error) &&
           (!exists || (*record = json_read_file(path.text, ERROR_BAD_CHECKPOINT, error)));
}

static bool keep_as(const Inputs *inputs, int64_t step, const char *path, const char *name, Error *error) {
    Path draft, folder;
    Digest hash;
    return inputs_path(inputs, KEPT_FOLDER ".partial", &draft, error) &&
           inputs_path(inputs, KEPT_FOLDER, &folder, error) && hash_file(path, ERROR_IO, &hash, error) &&
           folder_remove(draft.text, error) && folder_create(draft.text, error) &&
           link_or_copy(path, draft.text, name, error) && write_record(draft.text, step, &hash, error) &&
           folder_remove(folder.text, error) && file_publish(draft.text, folder.text, error);
}

bool trained_keep(const Inputs *inputs, int64_t step, const char *path, Error *error) {
    return keep_as(inputs, step, path, inputs_trained_file(inputs), error);
}

// The trainable tensors' file, or else a whole model's. `name` gets NULL if the folder has neither.
static bool locate(const Inputs *inputs, const char *folder, Path *path, const char **name, Error *error) {
    const char *names[] = {inputs_trained_file(inputs), WHOLE_MODEL_FILE};
    *name = NULL;
    for (size_t i = 0; !*name && i < COUNT_OF(names); i++) {
        bool exists;
        if (!path_format(path, error, "%s/%s/%s", inputs->folder, folder, names[i]) ||
            !file_exists(path->text, &exists, error))
            return false;
        *name = exists ? names[i] : NULL;
    }
    return true;
}

bool trained_keep_result(const Inputs *inputs, int64_t step, Error *error) {
    cJSON *record;
    if (!read_record(inputs, &record, error))
        return false;
    bool is_kept = json_integer(record, "step", 0) == step;
    cJSON_Delete(record);
    Path path;
    const char *name;
    return is_kept || (locate(inputs, RESULT_FOLDER, &path, &name, error) &&
                       (!name || keep_as(inputs, step, path.text, name, error)));
}

static bool find_in_folder(Inputs *inputs, const char *folder, Path *path, Error *error) {
    const char *name, *wanted = inputs_trained_file(inputs);
    if (!locate(inputs, folder, path, &name, error))
        return false;
    if (!name)
        return fail(error, ERROR_IO, "%s/%s/%s is missing", inputs->folder, folder, wanted);
    return strcmp(name, wanted) == 0 || inputs_drop_adapter(inputs, error);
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

// It is 0 while there is none.
static bool identify_result(const Inputs *inputs, ino_t *identity, Error *error) {
    Path path;
    struct stat status = {0};
    bool known = inputs_path(inputs, RESULT_FOLDER, &path, error) &&
                 (stat(path.text, &status) == 0 || errno == ENOENT ||
                  fail_errno(error, ERROR_IO, "cannot look at %s", path.text));
    *identity = status.st_ino;
    return known;
}

// The result is identified first: an export keeps the weights before it replaces their only copy.
static bool find_without_checkpoint(Inputs *inputs, int64_t step, TrainedWeights *found, Error *error) {
    cJSON *record;
    if (!identify_result(inputs, &found->result, error) || !read_record(inputs, &record, error))
        return false;
    bool is_kept = json_integer(record, "step", 0) == step;
    found->place = is_kept ? TRAINED_KEPT : TRAINED_IN_ARTIFACTS;
    bool sound = find_in_folder(inputs, is_kept ? KEPT_FOLDER : RESULT_FOLDER, &found->path, error) &&
                 (!is_kept || check_kept(record, found->path.text, error)) &&
                 check_unrounded(inputs, found->path.text, error);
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

bool trained_confirm(const Inputs *inputs, const TrainedWeights *found, Error *error) {
    ino_t now;
    return found->place != TRAINED_IN_ARTIFACTS ||
           (identify_result(inputs, &now, error) &&
            (now == found->result ||
             fail(error, ERROR_CONFLICT, "an export replaced the job's result while it was being read; ask again")));
}
