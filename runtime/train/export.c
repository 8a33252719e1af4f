#include "runtime/train/export.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/pulse.h"
#include "runtime/model/lora_selection.h"
#include "runtime/model/weights_file.h"
#include "runtime/train/evaluate.h"

// A hard link costs no time or space, and neither name is ever written to again.
static bool link_or_copy(const char *from, const char *folder, const char *name, Error *error) {
    Path to;
    return path_format(&to, error, "%s/%s", folder, name) &&
           (link(from, to.text) == 0 || file_copy(from, to.text, error));
}

static bool write_json(const char *folder, const char *name, cJSON *json, Error *error) {
    Path path;
    bool written = path_format(&path, error, "%s/%s", folder, name) && json_write_file(path.text, json, error);
    cJSON_Delete(json);
    return written;
}

static bool write_config(const Inputs *inputs, const char *folder, Error *error) {
    cJSON *config = cJSON_Duplicate(inputs->config_json, true);
    if (model_config_complete(config, &inputs->layout.config, error))
        return write_json(folder, "config.json", config, error);
    cJSON_Delete(config);
    return false;
}

static cJSON *prepared_text(const Inputs *inputs, const char *key) {
    const char *text = json_string(inputs->prepared, key, NULL);
    return text ? cJSON_CreateString(text) : cJSON_CreateNull();
}

static bool write_adapter_config(const Inputs *inputs, const char *folder, Error *error) {
    const cJSON *lora = inputs->source.lora;
    cJSON *json = cJSON_CreateObject();
    bool complete = json_set(json, "peft_type", cJSON_CreateString("LORA")) &&
                    json_set(json, "task_type", cJSON_CreateString("CAUSAL_LM")) &&
                    json_set(json, "bias", cJSON_CreateString("none")) &&
                    json_set(json, "inference_mode", cJSON_CreateTrue()) &&
                    json_set(json, "fan_in_fan_out", cJSON_CreateBool(inputs->layout.input_major)) &&
                    json_set(json, "target_modules", lora_target_modules(lora, &inputs->config));
    complete = complete && json_set(json, "base_model_name_or_path", prepared_text(inputs, "base_model")) &&
               json_set(json, "revision", prepared_text(inputs, "base_revision"));
    static const char *const COPIED[] = {"r", "lora_alpha", "lora_dropout", "use_rslora", "modules_to_save"};
    for (size_t i = 0; complete && i < COUNT_OF(COPIED); i++)
        if (json_get(lora, COPIED[i]))
            complete = json_set(json, COPIED[i], cJSON_Duplicate(json_get(lora, COPIED[i]), true));
    if (complete)
        return write_json(folder, "adapter_config.json", json, error);
    cJSON_Delete(json);
    return fail_memory(error);
}

// The tokenizer's files, and with a whole model its generation settings.
static bool copy_model_files(const Inputs *inputs, const char *folder, bool whole, Error *error) {
    Path source, from, to;
    if (!inputs_path(inputs, "model", &source, error))
        return false;
    DIR *listing = opendir(source.text);
    if (!listing)
        return fail_errno(error, ERROR_IO, "cannot list %s", source.text);
    bool copied = true;
    for (const struct dirent *entry; copied && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strcmp(name, "config.json") == 0 || (!whole && strcmp(name, "generation_config.json") == 0))
            continue;
        copied = path_format(&from, error, "%s/%s", source.text, name) &&
                 path_format(&to, error, "%s/%s", folder, name) &&
                 (!path_is_file(from.text) || file_copy(from.text, to.text, error));
    }
    closedir(listing);
    return copied;
}

static bool write_weights(const Export *export, const char *folder, bool whole, Error *error) {
    const Inputs *inputs = export->inputs;
    bool merges = whole && inputs->layout.has_lora;
    const char *name = merges ? "model.safetensors" : inputs_trained_file(inputs);
    if (export->trained_path && !merges)
        return link_or_copy(export->trained_path, folder, name, error);
    TensorSet trained = {0};
    ModelSource source = inputs->source;
    source.trained = export->trained_path ? &trained : NULL;
    Path path;
    bool written = path_format(&path, error, "%s/%s", folder, name) &&
                   (!export->trained_path || tensor_set_add_file(&trained, export->trained_path, error)) &&
                   weights_file_write(path.text, &source, &inputs->layout, export->seed, whole, error);
    tensor_set_free(&trained);
    return written;
}

static bool fill_folder(const Export *export, const char *folder, Error *error) {
    const Inputs *inputs = export->inputs;
    bool whole = !inputs->layout.has_lora || json_bool(inputs->source.lora, "merge", false);
    Path predictions;
    return folder_create(folder, error) && write_weights(export, folder, whole, error) &&
           (whole ? write_config : write_adapter_config)(inputs, folder, error) &&
           copy_model_files(inputs, folder, whole, error) &&
           (!export->with_predictions || (inputs_path(inputs, PREDICTIONS_FILE, &predictions, error) &&
                                          link_or_copy(predictions.text, folder, PREDICTIONS_FILE, error))) &&
           folder_sync(folder, error);
}

bool export_artifacts(const Export *export, Error *error) {
    pulse_enter("exporting");
    Path path, partial;
    if (!inputs_path(export->inputs, "artifacts", &path, error) ||
        !inputs_path(export->inputs, "artifacts.partial", &partial, error))
        return false;
    if (folder_remove(partial.text, error) && fill_folder(export, partial.text, error) &&
        folder_remove(path.text, error) && file_publish(partial.text, path.text, error))
        return true;
    Error ignored;
    folder_remove(partial.text, &ignored);
    return false;
}
