// A model's config.json, with LoRA's settings under "lora".
#include "runtime/model/families/config.h"
#include "runtime/model/families/config_edit.h"
#include "runtime/model/network.h"
#include "tests/fuzz/fuzz.h"

static bool place(Layout *layout, Error *error) {
    layout->dtype = DTYPE_BF16;
    for (Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
        tensor->storage = tensor->is_linear && !tensor->trainable ? STORAGE_NESTED_NF4 : STORAGE_BF16;
    return layout_place(layout, (Division){.world = 3}, error) &&
           layout_place(layout, (Division){.world = 3, .windows = MAX_WINDOWS}, error);
}

static void build(cJSON *json, const ModelConfig *config, const LoraSpec *lora) {
    Error error;
    Network network;
    bool classifies = model_is_encoder(config) || json_get(json, "id2label");
    if (network_build(config, lora, classifies ? head_add_classifier : head_add_vocabulary, &network, &error) &&
        place(&network.layout, &error))
        model_config_complete(json, &network.layout.config, classifies, &error);
    network_free(&network);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    ModelConfig config;
    LoraSpec lora = {0};
    cJSON *json = json_parse((const char *)data, size, JSON_MAX_DEPTH, &error);
    const cJSON *settings = json_get(json, "lora");
    if (json && model_config_parse(json, &config, &error) &&
        (!settings || (fields_read(LORA_FIELDS, settings, &lora, &error) && fields_fill(LORA_FIELDS, &lora, &error))))
        build(json, &config, settings ? &lora : NULL);
    fields_free(LORA_FIELDS, &lora);
    cJSON_Delete(json);
    return 0;
}
