#include "runtime/programs/prepare/weight_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/protocol/job_folder.h"
#include "runtime/model/weights/stored_nf4.h"
#include "runtime/model/weights/weights_file.h"
#include "runtime/train/inputs.h"

enum { MAX_SHARDS = 4096 };

// In Transformers' order of preference. What comes after the first that a bundle has is never asked for.
#define INDEX_ENDING ".index.json"
static const char *const MODEL_FILES[] = {"model.safetensors", "model.safetensors" INDEX_ENDING, "pytorch_model.bin",
                                          "pytorch_model.bin" INDEX_ENDING, NULL};
static const char *const ADAPTER_FILES[] = {"adapter_model.safetensors", "adapter_model.bin", NULL};

// A checkpoint holds only the text model. What its job's base has besides is put in a file of this name.
#define CARRIED_FILE "carried.safetensors"

static bool inherit(Path *path, const char *name, const char *job_folder, Error *error) {
    Path folder, original = *path;
    return path_format(&folder, error, "%s/" INHERITED_FOLDER, job_folder) && folder_create(folder.text, error) &&
           path_format(path, error, "%s/%s", folder.text, name) &&
           (link(original.text, path->text) == 0 || file_copy(original.text, path->text, error)) &&
           folder_sync(folder.text, error);
}

static bool extract_carried(const Bundle *bundle, const char *job_folder, Path *path, Error *error) {
    Inputs earlier;
    bool extracted = inputs_open(bundle->job_folder, &earlier, error) &&
                     inputs_open_weights(&earlier, VERIFY_TOUCHED, error) &&
                     path_format(path, error, "%s/" INHERITED_FOLDER "/" CARRIED_FILE, job_folder) &&
                     weights_file_write(path->text, (ModelValues){&earlier.source, &earlier.network.layout, 0},
                                        WEIGHTS_CARRIED, DTYPE_F32, error) &&
                     inputs_check_mapped(&earlier, error);
    inputs_close(&earlier);
    if (!extracted)
        snprintf(error->param, sizeof error->param, "%s", bundle->param);
    return extracted || fail_within(error, error->code, "%s needs the other towers of its job's base", bundle->name);
}

static bool locate(const Bundle *bundle, const char *name, const char *job_folder, Path *path, Error *error) {
    if (bundle->job_folder && strcmp(name, CARRIED_FILE) == 0)
        return extract_carried(bundle, job_folder, path, error);
    return bundle_find(bundle, name, path, error) && (*path->text || bundle_lacks(bundle, name, "", error)) &&
           (!bundle->job_folder || inherit(path, name, job_folder, error));
}

static bool open_file(WeightFiles *weights, WeightFile *file, Error *error) {
    const Bundle *bundle = weights->bundle;
    const char *job_folder = json_string(bundle->start, "job_folder", "");
    Path path;
    if (!locate(bundle, file->name, job_folder, &path, error))
        return false;
    if (!tensor_set_add_file(&weights->tensors, path.text, error)) {
        snprintf(error->param, sizeof error->param, "%s", bundle->param);
        return fail_within(error, error->code, "%s of %s", file->name, bundle->name);
    }
    if (!(file->path = strdup(path.text)))
        return fail_memory(error);
    file->recorded_path = file->path + (bundle->job_folder ? strlen(job_folder) + 1 : 0);
    return true;
}

static bool append_file(WeightFiles *weights, const char *name, Error *error) {
    WeightFile *files = realloc(weights->files, (weights->count + 1) * sizeof *files);
    if (!files)
        return fail_memory(error);
    weights->files = files;
    files[weights->count] = (WeightFile){.name = strdup(name)};
    return files[weights->count++].name || fail_memory(error);
}

// Adds the file to the list, if the bundle has it.
static bool list_file(WeightFiles *weights, const char *name, bool *found, Error *error) {
    FilePlace place;
    if (!bundle_look(weights->bundle, name, &place, error))
        return false;
    weights->remote |= place == FILE_REMOTE;
    return !(*found = place != FILE_ABSENT) || append_file(weights, name, error);
}

static bool list_carried(WeightFiles *weights, Error *error) {
    const Bundle *bundle = weights->bundle;
    if (!bundle_is_checkpoint(bundle))
        return true;
    cJSON *prepared = bundle_read_prepared(bundle, error);
    bool listed =
        prepared && (!json_bool(prepared, CARRIES_TENSORS, false) || append_file(weights, CARRIED_FILE, error));
    cJSON_Delete(prepared);
    return listed;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// The index is untrusted: a shard must be a plain name, and so lie beside it.
static bool read_shard_names(const Bundle *bundle, const char *file, const cJSON *index, const char **names,
                             size_t *count, Error *error) {
    const cJSON *map = json_get(index, "weight_map");
    if (!cJSON_IsObject(map) || !map->child)
        return fail_field(error, ERROR_BAD_MODEL, bundle->param, "%s of %s has no weight_map", file, bundle->name);
    for (const cJSON *entry = map->child; entry; entry = entry->next) {
        const char *name = cJSON_GetStringValue(entry);
        if (!name || !*name || *name == '.' || strchr(name, '/'))
            return fail_field(error, ERROR_BAD_MODEL, bundle->param, "%s of %s gives no plain file name for %s", file,
                              bundle->name, entry->string);
        size_t known = *count;
        while (known > 0 && strcmp(names[known - 1], name) != 0)
            known--;
        if (!known && *count == MAX_SHARDS)
            return fail_field(error, ERROR_BAD_MODEL, bundle->param, "%s has more shards than the limit of %d",
                              bundle->name, MAX_SHARDS);
        if (!known)
            names[(*count)++] = name;
    }
    qsort(names, *count, sizeof *names, compare_names);
    return true;
}

static bool list_shards(WeightFiles *weights, const char *file, const cJSON *index, Error *error) {
    const char *names[MAX_SHARDS];
    size_t count = 0;
    if (!read_shard_names(weights->bundle, file, index, names, &count, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        bool found;
        if (!list_file(weights, names[i], &found, error))
            return false;
        if (!found) {
            char advice[80];
            snprintf(advice, sizeof advice, "its %s names that shard", file);
            return bundle_lacks(weights->bundle, names[i], advice, error);
        }
    }
    return true;
}

static bool list_index(WeightFiles *weights, const char *file, bool *found, Error *error) {
    cJSON *index;
    bool listed = bundle_read_json(weights->bundle, file, &index, error) &&
                  (!(*found = index) || list_shards(weights, file, index, error));
    cJSON_Delete(index);
    return listed;
}

// Lists nothing if the bundle has none of the choices.
static bool list_first(WeightFiles *weights, const char *const *choices, Error *error) {
    for (bool found = false; *choices && !found; choices++)
        if (!(strstr(*choices, INDEX_ENDING) ? list_index : list_file)(weights, *choices, &found, error))
            return false;
    return true;
}

static bool has_any(const Bundle *bundle, const char *const *files) {
    while (*files && !bundle_has(bundle, *files))
        files++;
    return *files;
}

static bool refresh_digests(WeightFiles *weights, Error *error) {
    for (size_t i = 0; i < weights->count; i++)
        if (!file_digest_refresh(&weights->files[i].digest, weights->files[i].path, weights->cache_folder, error))
            return false;
    return true;
}

// Only a head start: whatever fails here is done again, and reported, by the one who waits.
static void *hash_ahead(void *weights) {
    Error unused;
    refresh_digests(weights, &unused);
    return NULL;
}

static bool open_files(WeightFiles *weights, Error *error) {
    for (size_t i = 0; i < weights->count; i++)
        if (!open_file(weights, &weights->files[i], error))
            return false;
    if (!stored_nf4_unite(&weights->tensors, error)) {
        snprintf(error->param, sizeof error->param, "%s", weights->bundle->param);
        return fail_within(error, error->code, "%s", weights->bundle->name);
    }
    weights->remote = false;
    weights->cache_folder = json_string(weights->bundle->start, "cache_folder", NULL);
    weights->hashing = pthread_create(&weights->hasher, NULL, hash_ahead, weights) == 0;
    return true;
}

bool weight_files_download(WeightFiles *weights, Error *error) {
    return !weights->remote || open_files(weights, error);
}

bool weight_files_await_digests(WeightFiles *weights, Error *error) {
    if (weights->remote)
        return true;
    if (weights->hashing)
        pthread_join(weights->hasher, NULL);
    weights->hashing = false;
    if (!refresh_digests(weights, error))
        return false;
    Hasher hasher;
    hasher_start(&hasher);
    for (size_t i = 0; i < weights->count; i++)
        hasher_add(&hasher, weights->files[i].digest.contents.hex, sizeof(Digest) - 1);
    weights->digest = weights->count == 1 ? weights->files[0].digest.contents : hasher_digest(&hasher);
    return true;
}

bool weight_files_open_model(WeightFiles *weights, const Bundle *bundle, Error *error) {
    if (weights->bundle)
        return true;
    weights->bundle = bundle;
    if (!list_first(weights, MODEL_FILES, error))
        return false;
    if (weights->count)
        return list_carried(weights, error) && (weights->remote || open_files(weights, error));
    if (has_any(bundle, ADAPTER_FILES))
        return fail_field(error, ERROR_BAD_MODEL, bundle->param,
                          "%s holds a LoRA adapter, not a whole model; give it as lora.from, and its base as model",
                          bundle->name);
    return bundle_lacks(bundle, "model.safetensors or pytorch_model.bin",
                        "for fresh weights, give model as {\"config\": {...}}", error);
}

bool weight_files_open_adapter(WeightFiles *weights, const Bundle *bundle, Error *error) {
    weights->bundle = bundle;
    if (!list_first(weights, ADAPTER_FILES, error))
        return false;
    if (weights->count)
        return weights->remote || open_files(weights, error);
    return bundle_lacks(bundle, "adapter_model.safetensors or adapter_model.bin",
                        has_any(bundle, MODEL_FILES) ? "it holds a whole model, so give it as model" : "", error);
}
