#include "runtime/train/inputs.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/protocol/job_folder.h"

bool inputs_path(const Inputs *inputs, const char *name, Path *path, Error *error) {
    return name[0] == '/' ? path_format(path, error, "%s", name)
                          : path_format(path, error, "%s/%s", inputs->folder, name);
}

const char *inputs_trained_file(const Inputs *inputs) {
    return inputs->layout.has_lora ? "adapter_model.safetensors" : "model.safetensors";
}

static bool is_before(struct timespec a, struct timespec b) {
    return a.tv_sec < b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec < b.tv_nsec);
}

// An `entry` is {path, hash}.
static bool look_at(const Inputs *inputs, const cJSON *entry, Path *path, struct stat *status, Error *error) {
    return inputs_path(inputs, json_string(entry, "path", ""), path, error) &&
           (stat(path->text, status) == 0 || fail_errno(error, ERROR_INPUTS_CHANGED, "cannot open %s", path->text));
}

static bool check_hash(const cJSON *entry, const char *path, Error *error) {
    Digest digest;
    const char *planned = json_string(entry, "hash", "");
    return hash_file(path, ERROR_IO, &digest, error) &&
           (strcmp(digest.hex, planned) == 0 ||
            fail(error, ERROR_INPUTS_CHANGED, "%s has changed since the job was planned (its hash is %s, not %s)", path,
                 digest.hex, planned));
}

static bool advise(Error *error) {
    if (error->code == ERROR_INPUTS_CHANGED)
        error_set(error, error->code, "%s; put it back and try again, or submit a new job", error->message);
    return false;
}

static bool locate(const Inputs *inputs, const cJSON *entry, Verification verification, Path *path, struct stat *status,
                   Error *error) {
    if (!look_at(inputs, entry, path, status, error))
        return advise(error);
    bool trusted = verification == VERIFY_NONE ||
                   (verification == VERIFY_TOUCHED && is_before(status->st_ctim, inputs->prepared_at));
    return trusted || check_hash(entry, path->text, error) || advise(error);
}

static bool open_source(Inputs *inputs, const cJSON *entry, TensorSet *set, Verification verification, Error *error) {
    Path path;
    WeightSource *source = &inputs->sources[inputs->source_count++];
    *source = (WeightSource){.entry = entry, .is_base = set == &inputs->weights};
    return locate(inputs, entry, verification, &path, &source->opened, error) &&
           tensor_set_add_file(set, path.text, error);
}

bool inputs_open_weights(Inputs *inputs, Verification verification, Error *error) {
    const cJSON *entry, *weights = json_get(inputs->prepared, "weights"),
                        *adapter = json_get(inputs->prepared, "adapter");
    if (!(inputs->sources = calloc((size_t)cJSON_GetArraySize(weights) + 1, sizeof *inputs->sources)))
        return fail_memory(error);
    if (adapter && !open_source(inputs, adapter, &inputs->adapter, verification, error))
        return false;
    cJSON_ArrayForEach(entry, weights) {
        if (!open_source(inputs, entry, &inputs->weights, verification, error))
            return false;
    }
    inputs->source.weights = inputs->weights.file_count ? &inputs->weights : NULL;
    inputs->source.adapter = adapter ? &inputs->adapter : NULL;
    return true;
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

// The change time also moves when a link is made or removed, so it only says when to read the file again.
static bool check_contents(const WeightSource *source, const char *path, const struct stat *now, Error *error) {
    const struct stat *then = &source->opened;
    bool untouched = is_same_file(now, then) && now->st_size == then->st_size &&
                     memcmp(&now->st_ctim, &then->st_ctim, sizeof now->st_ctim) == 0;
    return untouched || check_hash(source->entry, path, error);
}

bool inputs_check_mapped(const Inputs *inputs, Error *error) {
    for (const WeightSource *source = inputs->sources; source < inputs->sources + inputs->source_count; source++) {
        Path path;
        struct stat now;
        bool sound = look_at(inputs, source->entry, &path, &now, error)
                         ? !is_same_file(&now, &source->opened) || check_contents(source, path.text, &now, error)
                         : !error_blames_machine(error);
        if (!sound)
            return advise(error);
    }
    return true;
}

bool inputs_check_base(const Inputs *inputs, Error *error) {
    for (const WeightSource *source = inputs->sources; source < inputs->sources + inputs->source_count; source++) {
        Path path;
        struct stat now;
        if (source->is_base &&
            !(look_at(inputs, source->entry, &path, &now, error) && check_contents(source, path.text, &now, error)))
            return false;
    }
    return true;
}

static bool open_token_file(Inputs *inputs, const char *key, Verification verification, TokenFile **file,
                            Error *error) {
    const cJSON *entry = json_get(inputs->prepared, key);
    Path path;
    struct stat status;
    return !entry ||
           (locate(inputs, entry, verification, &path, &status, error) && (*file = token_file_open(path.text, error)));
}

bool inputs_open_tokens(Inputs *inputs, Verification verification, Error *error) {
    return open_token_file(inputs, "train_tokens", verification, &inputs->train, error) &&
           open_token_file(inputs, "eval_tokens", verification, &inputs->eval, error);
}

static bool describe_model(Inputs *inputs, int world, Error *error) {
    Path path;
    if (!inputs_path(inputs, "model/config.json", &path, error) ||
        !(inputs->config_json = json_read_file(path.text, ERROR_BAD_MODEL, error)) ||
        !model_config_parse(inputs->config_json, &inputs->config, error))
        return false;
    inputs->source = (ModelSource){.config = &inputs->config,
                                   .lora = json_get(inputs->prepared, "lora"),
                                   .first_new_token = (int)json_integer(inputs->prepared, "first_new_token", 0),
                                   .new_tokens = (int)json_integer(inputs->prepared, "new_tokens", 0)};
    return layout_build(&inputs->config, inputs->source.lora, &inputs->layout, error) &&
           layout_place(&inputs->layout, world, error);
}

static bool identify(Inputs *inputs, Error *error) {
    Buffer plan = {0};
    json_print(&plan, json_get(inputs->prepared, "plan"));
    inputs->identity = hash_bytes(plan.data, plan.length);
    bool identified = !plan.failed || fail_memory(error);
    buffer_free(&plan);
    return identified;
}

bool inputs_open(const char *folder, int world, Inputs *inputs, Error *error) {
    *inputs = (Inputs){.folder = folder};
    Path path;
    struct stat status;
    if (!inputs_path(inputs, "prepared.json", &path, error))
        return false;
    if (stat(path.text, &status) != 0)
        return fail_errno(error, ERROR_IO, "cannot open %s", path.text);
    inputs->prepared_at = status.st_mtim;
    if (!(inputs->prepared = json_read_file(path.text, ERROR_INPUTS_CHANGED, error)))
        return false;
    int64_t version = json_integer(inputs->prepared, "version", 0);
    if (version < 1 || version > PREPARED_VERSION)
        return fail(error, ERROR_INPUTS_CHANGED, "%s has format version %lld, and this Lockstep reads up to version %d",
                    path.text, (long long)version, PREPARED_VERSION);
    return identify(inputs, error) && describe_model(inputs, world, error);
}

void inputs_close(Inputs *inputs) {
    if (inputs->train)
        token_file_close(inputs->train);
    if (inputs->eval)
        token_file_close(inputs->eval);
    layout_free(&inputs->layout);
    tensor_set_free(&inputs->weights);
    tensor_set_free(&inputs->adapter);
    free(inputs->sources);
    cJSON_Delete(inputs->config_json);
    cJSON_Delete(inputs->prepared);
}
