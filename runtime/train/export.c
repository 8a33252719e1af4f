#include "runtime/train/export.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/common/protocol/job_folder.h"
#include "runtime/export/gguf.h"
#include "runtime/model/families/classes.h"
#include "runtime/model/families/config_edit.h"
#include "runtime/model/weights/lora_selection.h"
#include "runtime/model/weights/weights_file.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/train/evaluate.h"
#include "runtime/train/trained.h"

static DType dtype_of(const Export *export) {
    static const DType TYPES[] = {[EXPORT_FP32] = DTYPE_F32, [EXPORT_BF16] = DTYPE_BF16, [EXPORT_FP16] = DTYPE_F16};
    return TYPES[export->form.dtype];
}

static bool write_json(const char *folder, const char *name, cJSON *json, Error *error) {
    Path path;
    bool written = path_format(&path, error, "%s/%s", folder, name) && json_write_file(path.text, json, error);
    cJSON_Delete(json);
    return written;
}

static bool write_config(const Export *export, const char *folder, const char *name, Error *error) {
    const Inputs *inputs = export->inputs;
    const Layout *layout = &inputs->network.layout;
    cJSON *config = cJSON_Duplicate(inputs->config_json, true);
    if (model_config_complete(config, &layout->config, layout->classifies, error) &&
        (dtype_of(export) == DTYPE_F32 || model_config_round(config, dtype_of(export)) || fail_memory(error)))
        return write_json(folder, name, config, error);
    cJSON_Delete(config);
    return false;
}

static cJSON *prepared_text(const Inputs *inputs, const char *key) {
    const char *text = json_string(inputs->prepared, key, NULL);
    return text ? cJSON_CreateString(text) : cJSON_CreateNull();
}

// Their modules have names like the text model's, and PEFT would adapt them too.
static bool exclude_other_towers(cJSON *adapter_config, const Wrapper *wrapper) {
    char pattern[TENSOR_NAME_SIZE];
    snprintf(pattern, sizeof pattern, "(?!%s).*", wrapper->prefix);
    return json_set(adapter_config, "exclude_modules", cJSON_CreateString(pattern));
}

// A head's dense layer that trains whole may have a target's name.
static bool exclude_pooler(cJSON *adapter_config, const Tensor *weight) {
    StoredName module = name_of_module(weight);
    return json_set(adapter_config, "exclude_modules", cJSON_CreateStringArray(&(const char *){module.text}, 1));
}

static bool write_adapter_config(const Inputs *inputs, const char *folder, Error *error) {
    const LoraSpec *lora = inputs->source.lora;
    const Layout *layout = &inputs->network.layout;
    const Tensor *pooler = inputs->network.pooler.dense.weight;
    cJSON *json = cJSON_CreateObject();
    bool complete = json_set(json, "peft_type", cJSON_CreateString("LORA")) &&
                    json_set(json, "task_type", cJSON_CreateString(lora_task_type(layout->classifies))) &&
                    json_set(json, "bias", cJSON_CreateString("none")) &&
                    json_set(json, "inference_mode", cJSON_CreateTrue()) &&
                    json_set(json, "fan_in_fan_out", cJSON_CreateBool(layout->input_major)) &&
                    json_set(json, "target_modules", lora_target_modules(lora, layout)) &&
                    (!inputs->config.wrapper || exclude_other_towers(json, inputs->config.wrapper)) &&
                    (!pooler || !pooler->trainable || exclude_pooler(json, pooler));
    complete = complete && json_set(json, "base_model_name_or_path", prepared_text(inputs, "base_model")) &&
               json_set(json, "revision", prepared_text(inputs, "base_revision"));
    complete = complete && json_set(json, "r", cJSON_CreateNumber((double)lora->r)) &&
               json_set(json, "lora_alpha", cJSON_CreateNumber(lora->lora_alpha)) &&
               json_set(json, "lora_dropout", cJSON_CreateNumber(lora->lora_dropout)) &&
               json_set(json, "use_rslora", cJSON_CreateBool(lora->use_rslora)) &&
               (!lora->modules_to_save || json_set(json, "modules_to_save", lora_saved_modules(lora, layout)));
    if (complete)
        return write_json(folder, "adapter_config.json", json, error);
    cJSON_Delete(json);
    return fail_memory(error);
}

static bool copy_if_present(const char *from_folder, const char *folder, const char *name, Error *error) {
    Path from, to;
    PathKind kind;
    return path_format(&from, error, "%s/%s", from_folder, name) && path_inspect(from.text, &kind, error) &&
           path_format(&to, error, "%s/%s", folder, name) &&
           (kind == PATH_ABSENT || file_copy(from.text, to.text, error));
}

static bool write_model_files(const Inputs *inputs, const char *folder, Error *error) {
    static const char *const OPTIONAL[] = PROCESSOR_FILES;
    Path model;
    bool written =
        inputs_path(inputs, "model", &model, error) && tokenizer_export(model.text, folder, error) &&
        (inputs->network.layout.classifies || copy_if_present(model.text, folder, "generation_config.json", error));
    for (size_t i = 0; i < COUNT_OF(OPTIONAL); i++)
        written = written && copy_if_present(model.text, folder, OPTIONAL[i], error);
    return written;
}

static bool is_whole(const Export *export) {
    return !export->inputs->source.lora || export->merges;
}

bool export_alters_weights(const Export *export) {
    return (export->inputs->source.lora && export->merges) || dtype_of(export) != DTYPE_F32;
}

// For the file of safetensors.
static bool needs_more_than_trained(const Export *export) {
    const Inputs *inputs = export->inputs;
    return !export->trained_path || (inputs->source.lora ? export->merges || inputs->replaces_frozen : inputs->carries);
}

bool export_reads_sources(const Export *export) {
    return needs_more_than_trained(export) || (export->inputs->source.lora && export->form.has.gguf);
}

static bool write_safetensors(const Export *export, ModelValues model, const char *folder, Error *error) {
    const char *name = is_whole(export) ? WHOLE_MODEL_FILE : inputs_trained_file(export->inputs);
    if (!needs_more_than_trained(export) && dtype_of(export) == DTYPE_F32)
        return link_or_copy(export->trained_path, folder, name, error);
    Path path;
    return path_format(&path, error, "%s/%s", folder, name) &&
           weights_file_write(path.text, model, is_whole(export) ? WEIGHTS_OF_MODEL : WEIGHTS_OF_ADAPTER,
                              dtype_of(export), error);
}

static bool write_gguf(const Export *export, ModelValues model, const char *folder, Error *error) {
    Tokenizer *tokenizer;
    bool written = tokenizer_load_any(folder, &tokenizer, error);
    GgufSubject subject = {&model.layout->config, tokenizer, json_get(export->inputs->prepared, "stop_ids"),
                           export->spec->chat_template_kwargs, export->link};
    written = written && gguf_write(folder, &subject, model, export->form.gguf, error);
    tokenizer_free(tokenizer);
    return written;
}

// GGUF comes first, since it may yet be refused.
static bool write_weights(const Export *export, const char *folder, Error *error) {
    const Inputs *inputs = export->inputs;
    TensorSet trained = {0};
    ModelSource source = inputs->source;
    source.trained = export->trained_path ? &trained : NULL;
    ModelValues model = {&source, &inputs->network.layout, (uint64_t) export->spec->args.seed};
    bool reads = export_reads_sources(export);
    // Checked first as well, since reading a file that was cut short would end the process.
    bool written = (!reads || inputs_check_mapped(inputs, error)) &&
                   (!export->trained_path || tensor_set_add_file(&trained, export->trained_path, error)) &&
                   (!export->form.has.gguf || write_gguf(export, model, folder, error)) &&
                   write_safetensors(export, model, folder, error) && (!reads || inputs_check_mapped(inputs, error));
    tensor_set_free(&trained);
    return written;
}

static bool write_configs(const Export *export, const char *folder, Error *error) {
    if (is_whole(export))
        return write_config(export, folder, "config.json", error);
    return write_adapter_config(export->inputs, folder, error) &&
           (!export->inputs->network.layout.classifies || write_config(export, folder, CLASSIFIER_CONFIG_FILE, error));
}

static bool fill_folder(const Export *export, const char *folder, Error *error) {
    const Inputs *inputs = export->inputs;
    Path predictions;
    return folder_create(folder, error) && write_configs(export, folder, error) &&
           write_model_files(inputs, folder, error) && write_weights(export, folder, error) &&
           (!export->with_predictions || (inputs_path(inputs, PREDICTIONS_FILE, &predictions, error) &&
                                          link_or_copy(predictions.text, folder, PREDICTIONS_FILE, error))) &&
           folder_sync(folder, error);
}

bool export_artifacts(const Export *export, Error *error) {
    pulse_enter("exporting");
    Path staged;
    if (!inputs_path(export->inputs, STAGED_ARTIFACTS, &staged, error))
        return false;
    if (folder_remove(staged.text, error) && fill_folder(export, staged.text, error))
        return true;
    folder_remove(staged.text, &(Error){0});
    return false;
}
