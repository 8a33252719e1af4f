// A model's config.json, with LoRA's settings under "lora".
#include "runtime/model/layout.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    ModelConfig config;
    cJSON *json = json_parse((const char *)data, size, JSON_MAX_DEPTH, &error);
    if (json && model_config_parse(json, &config, &error)) {
        Layout layout;
        if (layout_build(&config, json_get(json, "lora"), &layout, &error) && layout_place(&layout, 3, &error))
            model_config_complete(json, &layout.config, &error);
        layout_free(&layout);
    }
    cJSON_Delete(json);
    return 0;
}
