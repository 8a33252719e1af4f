// What is quantized: as the spec asks, or as the model already is.
#include <string.h>

#include "runtime/model/weights/stored_nf4.h"
#include "runtime/programs/prepare/preparation.h"

#define CONFIG_KEY "quantization_config"

static bool check_declared(const QuantizationSpec *declared, const cJSON *json, Error *error) {
    bool has_8_bits = json_bool(json, "load_in_8bit", false);
    const char *method = json_string(
        json, "quant_method", has_8_bits || json_get(json, "load_in_4bit") ? "bitsandbytes" : "an unnamed method");
    if (strcmp(method, "bitsandbytes") != 0)
        return fail(error, ERROR_BAD_MODEL, "it is quantized by %.40s, and only bitsandbytes' NF4 is implemented",
                    method);
    return (!has_8_bits && quantization_is_nf4(declared)) ||
           fail(error, ERROR_BAD_MODEL, "it is quantized to %.40s, and only NF4 is implemented",
                has_8_bits ? "8 bits" : declared->bnb_4bit_quant_type);
}

bool prepare_declared_quantization(Preparation *job, Error *error) {
    QuantizationSpec *declared = &job->declared_quantization;
    cJSON *json = model_config_take(job->config_json, CONFIG_KEY);
    job->declares_quantization = json && json->child;
    bool valid = !job->declares_quantization ||
                 (fields_read(QUANTIZATION_FIELDS, json, declared, error) &&
                  fields_fill(QUANTIZATION_FIELDS, declared, error) && check_declared(declared, json, error));
    cJSON_Delete(json);
    return valid || fail_within(error, ERROR_BAD_MODEL, "the config's " CONFIG_KEY);
}

// Files in four bits are taken tensor by tensor. Until there are files, the config's word stands for them.
bool prepare_quantization(Preparation *job, Error *error) {
    bool has_files = weight_files_at_hand(&job->weights), is_stored = stored_nf4_any(&job->weights.tensors);
    if (job->declares_quantization && has_files && !is_stored)
        link_send_event(job->link, "warning", NULL,
                        "The " CONFIG_KEY " of %s is ignored: none of its weights is in 4 bits", job->model.name);
    if (has_files ? !is_stored : !job->declares_quantization) {
        job->quantization = job->spec.has.quantization ? &job->spec.quantization : NULL;
        return true;
    }
    job->quantization = has_files ? NULL : &job->declared_quantization;
    if (job->spec.has.quantization && (!job->weights.remote || job->spec.dry_run))
        link_send_event(job->link, "warning", NULL, "quantization is ignored: the model is quantized already");
    return job->spec.has.lora || !job->spec.args.do_train ||
           fail_field(error, ERROR_BAD_MODEL, "model",
                      "the model's weights are in 4 bits and cannot train: add lora, or use the 16-bit model");
}
