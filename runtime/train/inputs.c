#include "runtime/train/inputs.h"

#include <string.h>
#include <sys/stat.h>

enum { PREPARED_VERSION = 1 };

typedef struct {
    Inputs *inputs;
    Verification verification;
    struct timespec prepared_at;
} Opener;

bool inputs_path(const Inputs *inputs, const char *name, Path *path, Error *error) {
    return name[0] == '/' ? path_format(path, error, "%s", name)
                          : path_format(path, error, "%s/%s", inputs->folder, name);
}

const char *inputs_trained_file(const Inputs *inputs) {
    return inputs->layout.has_lora ? "adapter_model.safetensors" : "model.safetensors";
}

static bool is_touched(const Opener *opener, const char *path) {
    struct stat status;
    return stat(path, &status) != 0 || status.st_ctim.tv_sec > opener->prepared_at.tv_sec ||
           (status.st_ctim.tv_sec == opener->prepared_at.tv_sec &&
            status.st_ctim.tv_nsec >= opener->prepared_at.tv_nsec);
}

// `entry` is {path, hash}.
static bool locate(const Opener *opener, const cJSON *entry, Path *path, Error *error) {
    if (!inputs_path(opener->inputs, json_string(entry, "path", ""), path, error))
        return false;
    if (opener->verification == VERIFY_NONE ||
        (opener->verification == VERIFY_TOUCHED && !is_touched(opener, path->text)))
        return true;
    Digest digest;
    const char *planned = json_string(entry, "hash", "");
    if (!hash_file(path->text, ERROR_INPUTS_CHANGED, &digest, error))
        return false;
    if (strcmp(digest.hex, planned) != 0)
        return fail(error, ERROR_INPUTS_CHANGED,
                    "%s has changed since the job was planned (its hash is %s, not %s); put it back and resume, or "
                    "submit a new job",
                    path->text, digest.hex, planned);
    return true;
}

static bool open_tensors(const Opener *opener, const cJSON *entry, TensorSet *set, Error *error) {
    Path path;
    return !entry || (locate(opener, entry, &path, error) && tensor_set_add_file(set, path.text, error));
}

static bool open_tokens(const Opener *opener, const char *key, TokenFile **file, Error *error) {
    const cJSON *entry = json_get(opener->inputs->prepared, key);
    Path path;
    return !entry || (locate(opener, entry, &path, error) && (*file = token_file_open(path.text, error)));
}

static bool open_model(const Opener *opener, int world, Error *error) {
    Inputs *inputs = opener->inputs;
    Path path;
    if (!inputs_path(inputs, "model/config.json", &path, error) ||
        !(inputs->config_json = json_read_file(path.text, ERROR_BAD_MODEL, error)) ||
        !model_config_parse(inputs->config_json, &inputs->config, error) ||
        !open_tensors(opener, json_get(inputs->prepared, "adapter"), &inputs->adapter, error))
        return false;
    const cJSON *entry, *weights = json_get(inputs->prepared, "weights");
    cJSON_ArrayForEach(entry, weights) {
        if (!open_tensors(opener, entry, &inputs->weights, error))
            return false;
    }
    inputs->source = (ModelSource){.config = &inputs->config,
                                   .lora = json_get(inputs->prepared, "lora"),
                                   .weights = inputs->weights.file_count ? &inputs->weights : NULL,
                                   .adapter = inputs->adapter.file_count ? &inputs->adapter : NULL,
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

bool inputs_open(const char *folder, int world, Verification verification, Inputs *inputs, Error *error) {
    *inputs = (Inputs){.folder = folder};
    Path path;
    if (!inputs_path(inputs, "prepared.json", &path, error) ||
        !(inputs->prepared = json_read_file(path.text, ERROR_INPUTS_CHANGED, error)))
        return false;
    if (json_integer(inputs->prepared, "version", 0) != PREPARED_VERSION)
        return fail(error, ERROR_INPUTS_CHANGED, "%s is not of version %d, the one that this Lockstep reads", path.text,
                    PREPARED_VERSION);
    struct stat status = {0};
    stat(path.text, &status); // on failure every file counts as touched
    Opener opener = {inputs, verification, status.st_mtim};
    return identify(inputs, error) && open_model(&opener, world, error) &&
           open_tokens(&opener, "train_tokens", &inputs->train, error) &&
           open_tokens(&opener, "eval_tokens", &inputs->eval, error);
}

void inputs_close(Inputs *inputs) {
    if (inputs->train)
        token_file_close(inputs->train);
    if (inputs->eval)
        token_file_close(inputs->eval);
    layout_free(&inputs->layout);
    tensor_set_free(&inputs->weights);
    tensor_set_free(&inputs->adapter);
    cJSON_Delete(inputs->config_json);
    cJSON_Delete(inputs->prepared);
}
