#include "runtime/model/families/config_export.h"

#include <math.h>
#include <stdio.h>

// Transformers 4 keeps the theta beside this object, and complains of one inside it.
static cJSON *describe_rope(const RopeConfig *rope, bool with_theta) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "rope_type", rope->llama3 ? "llama3" : rope->factor != 1 ? "linear" : "default");
    if (with_theta)
        cJSON_AddNumberToObject(json, "rope_theta", rope->theta);
    // Transformers wants the factors to be floats in Python's sense: 8.0, not 8.
    const char *const keys[] = {"factor", "low_freq_factor", "high_freq_factor"};
    const double values[] = {rope->factor, rope->low_frequency_factor, rope->high_frequency_factor};
    int count = rope->llama3 ? 3 : (rope->factor != 1 ? 1 : 0);
    for (int i = 0; i < count; i++) {
        char text[32];
        snprintf(text, sizeof text, values[i] == trunc(values[i]) && values[i] < 1e15 ? "%.1f" : "%.17g", values[i]);
        cJSON_AddRawToObject(json, keys[i], text);
    }
    if (rope->llama3)
        cJSON_AddNumberToObject(json, "original_max_position_embeddings", rope->original_context);
    return json;
}

bool model_config_complete(cJSON *json, const ModelConfig *config, Error *error) {
    bool complete = json_set(json, "architectures", cJSON_CreateStringArray(&config->family->architecture, 1)) &&
                    json_set(json, "tie_word_embeddings", cJSON_CreateBool(config->tied)) &&
                    json_set(json, "dtype", cJSON_CreateString("float32")) &&
                    json_set(json, "torch_dtype", cJSON_CreateString("float32"));
    if (complete && config->rope.size > 0) {
        const RopeConfig *rope = &config->rope;
        cJSON_DeleteItemFromObjectCaseSensitive(json, "rope_scaling");
        complete = json_set(json, "rope_parameters", describe_rope(rope, true)) &&
                   json_set(json, "rope_theta", cJSON_CreateNumber(rope->theta)) &&
                   (!(rope->llama3 || rope->factor != 1) || json_set(json, "rope_scaling", describe_rope(rope, false)));
    }
    return complete || fail_memory(error);
}
