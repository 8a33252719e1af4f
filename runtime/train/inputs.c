#include "runtime/train/inputs.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/protocol/job_folder.h"
#include "runtime/model/families/config.h"
#include "runtime/model/weights/stored_nf4.h"
#include "runtime/objectives/objectives.h"

bool inputs_path(const Inputs *inputs, const char *name, Path *path, Error *error) {
    return name[0] == '/' ? path_format(path, error, "%s", name)
                          : path_format(path, error, "%s/%s", inputs->folder, name);
}

const char *inputs_trained_file(const Inputs *inputs) {
    return inputs->source.lora ? "adapter_model.safetensors" : WHOLE_MODEL_FILE;
}

static bool is_before(struct timespec a, struct timespec b) {
    return a.tv_sec < b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec < b.tv_nsec);
}

static void close_planned(PlannedFile *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
}

// Close on failure too.
static bool open_planned(const Inputs *inputs, const cJSON *entry, PlannedFile *file, Error *error) {
    *file = (PlannedFile){.entry = entry, .descriptor = -1};
    return inputs_path(inputs, json_string(entry, "path", ""), &file->path, error) &&
           (((file->descriptor = open(file->path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) >= 0 &&
             fstat(file->descriptor, &file->opened) == 0) ||
            fail_errno(error, ERROR_INPUTS_CHANGED, "cannot open %s", file->path.text));
}

static bool check_hash(const PlannedFile *file, Error *error) {
    Digest digest;
    const char *planned = json_string(file->entry, "hash", "");
    return hash_open_file(file->descriptor, file->path.text, ERROR_IO, &digest, error) &&
           (strcmp(digest.hex, planned) == 0 ||
            fail(error, ERROR_INPUTS_CHANGED, "%s has changed since the job was planned (its hash is %s, not %s)",
                 file->path.text, digest.hex, planned));
}

static bool advise(Error *error) {
    if (error->code == ERROR_INPUTS_CHANGED)
        error_set(error, error->code, "%s; put it back and try again, or submit a new job", error->message);
    return false;
}

static bool verify(const Inputs *inputs, const PlannedFile *file, Verification verification, Error *error) {
    return verification == VERIFY_NONE ||
           (verification == VERIFY_TOUCHED && is_before(file->opened.st_ctim, inputs->prepared_at)) ||
           check_hash(file, error);
}

// The change time also moves with a rename or a link, so it only says when to read the file again.
static bool is_untouched(const struct stat *now, const struct stat *then) {
    return now->st_dev == then->st_dev && now->st_ino == then->st_ino && now->st_size == then->st_size &&
           memcmp(&now->st_ctim, &then->st_ctim, sizeof now->st_ctim) == 0;
}

// Whether the file's name still leads to the planned contents.
static bool check_name(const Inputs *inputs, const PlannedFile *file, Error *error) {
    PlannedFile named;
    bool sound = open_planned(inputs, file->entry, &named, error) &&
                 (is_untouched(&named.opened, &file->opened) || check_hash(&named, error));
    close_planned(&named);
    return sound;
}

// It is mapped by its name, which another file may have taken during the verification.
static bool open_source(Inputs *inputs, const cJSON *entry, TensorSet *set, Verification verification, Error *error) {
    PlannedFile *file = &inputs->sources[inputs->source_count++];
    return (open_planned(inputs, entry, file, error) && verify(inputs, file, verification, error) &&
            tensor_set_add_file(set, file->path.text, error) && check_name(inputs, file, error)) ||
           advise(error);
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
    return stored_nf4_unite(&inputs->weights, error);
}

bool inputs_check_mapped(const Inputs *inputs, Error *error) {
    for (int i = 0; i < inputs->source_count; i++) {
        const PlannedFile *file = &inputs->sources[i];
        struct stat now;
        if (fstat(file->descriptor, &now) != 0)
            return fail_errno(error, ERROR_IO, "cannot look at %s", file->path.text);
        if (!is_untouched(&now, &file->opened) && !check_hash(file, error))
            return advise(error);
    }
    return true;
}

bool inputs_check_base(const Inputs *inputs, Error *error) {
    for (int i = inputs->source.adapter ? 1 : 0; i < inputs->source_count; i++)
        if (!check_name(inputs, &inputs->sources[i], error))
            return false;
    return true;
}

static bool open_token_file(Inputs *inputs, const char *key, Verification verification, TokenFile **tokens,
                            Error *error) {
    const cJSON *entry = json_get(inputs->prepared, key);
    if (!entry)
        return true;
    PlannedFile file;
    bool opened = open_planned(inputs, entry, &file, error) && verify(inputs, &file, verification, error) &&
                  (*tokens = token_file_open(file.path.text, error));
    close_planned(&file);
    return opened || advise(error);
}

bool inputs_open_tokens(Inputs *inputs, Verification verification, Error *error) {
    return open_token_file(inputs, "train_tokens", verification, &inputs->train, error) &&
           open_token_file(inputs, "eval_tokens", verification, &inputs->eval, error);
}

static bool read_lora(Inputs *inputs, Error *error) {
    const cJSON *json = json_get(inputs->prepared, "lora");
    if (!json)
        return true;
    inputs->source.lora = &inputs->lora;
    inputs->replaces_frozen = json_bool(json, LORA_REPLACES_FROZEN, false);
    return (fields_read(LORA_FIELDS, json, &inputs->lora, error) && fields_fill(LORA_FIELDS, &inputs->lora, error)) ||
           fail_within(error, ERROR_INPUTS_CHANGED, "the lora of prepared.json");
}

static bool read_quantization(Inputs *inputs, Error *error) {
    const cJSON *json = json_get(inputs->prepared, "quantization");
    if (!json)
        return true;
    inputs->source.quantization = &inputs->quantization;
    return fields_read(QUANTIZATION_FIELDS, json, &inputs->quantization, error) ||
           fail_within(error, ERROR_INPUTS_CHANGED, "the quantization of prepared.json");
}

bool inputs_build_network(const Inputs *inputs, const LoraSpec *lora, Network *network, Error *error) {
    if (!network_build(&inputs->config, lora, inputs->objective->add_head, network, error))
        return false;
    if (!lora && json_integer(json_get(inputs->prepared, "plan"), "total_steps", 0) == 0)
        layout_freeze(&network->layout);
    return true;
}

bool inputs_drop_adapter(Inputs *inputs, Error *error) {
    inputs->config.tied = inputs->network.layout.config.tied;
    inputs->source.lora = NULL;
    inputs->source.quantization = NULL;
    inputs->replaces_frozen = false;
    network_free(&inputs->network);
    return inputs_build_network(inputs, NULL, &inputs->network, error);
}

static bool describe_model(Inputs *inputs, Error *error) {
    Path path;
    if (!inputs_path(inputs, "model/config.json", &path, error) ||
        !(inputs->config_json = json_read_file(path.text, ERROR_BAD_MODEL, error)) ||
        !model_config_parse(inputs->config_json, &inputs->config, error))
        return false;
    inputs->source = (ModelSource){.config = &inputs->config,
                                   .fresh_head = json_bool(inputs->prepared, "fresh_head", false),
                                   .first_new_token = (int)json_integer(inputs->prepared, "first_new_token", 0),
                                   .new_tokens = (int)json_integer(inputs->prepared, "new_tokens", 0)};
    inputs->carries = json_bool(inputs->prepared, CARRIES_TENSORS, false);
    return read_lora(inputs, error) && read_quantization(inputs, error) &&
           inputs_build_network(inputs, inputs->source.lora, &inputs->network, error);
}

static bool read_task(Inputs *inputs, Error *error) {
    int task = choice_index(SPEC_TASKS, json_string(inputs->prepared, "task", SPEC_TASKS[TASK_CAUSAL_LM]));
    if (task < 0)
        return fail(error, ERROR_INPUTS_CHANGED, "prepared.json has an unknown task");
    inputs->objective = objective_for((TaskKind)task);
    const cJSON *label, *labels = json_get(json_get(inputs->prepared, "plan"), "labels");
    if (!(inputs->labels = calloc((size_t)cJSON_GetArraySize(labels) + 1, sizeof *inputs->labels)))
        return fail_memory(error);
    cJSON_ArrayForEach(label, labels) {
        inputs->labels[inputs->classes++] = cJSON_IsString(label) ? label->valuestring : "";
    }
    return true;
}

static bool identify(Inputs *inputs, Error *error) {
    Buffer plan = {0};
    json_print(&plan, json_get(inputs->prepared, "plan"));
    inputs->identity = hash_bytes(plan.data, plan.length);
    bool identified = !plan.failed || fail_memory(error);
    buffer_free(&plan);
    return identified;
}

bool inputs_open(const char *folder, Inputs *inputs, Error *error) {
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
    return identify(inputs, error) && read_task(inputs, error) && describe_model(inputs, error);
}

void inputs_close(Inputs *inputs) {
    if (inputs->train)
        token_file_close(inputs->train);
    if (inputs->eval)
        token_file_close(inputs->eval);
    network_free(&inputs->network);
    fields_free(LORA_FIELDS, &inputs->lora);
    fields_free(QUANTIZATION_FIELDS, &inputs->quantization);
    tensor_set_free(&inputs->weights);
    tensor_set_free(&inputs->adapter);
    for (int i = 0; i < inputs->source_count; i++)
        close_planned(&inputs->sources[i]);
    free(inputs->sources);
    free(inputs->labels);
    cJSON_Delete(inputs->config_json);
    cJSON_Delete(inputs->prepared);
}
