#include "runtime/model/families/config_edit.h"

#include <string.h>

#include "runtime/model/families/config.h"
#include "runtime/model/families/families.h"
#include "runtime/model/families/rope_settings.h"

static cJSON *member_of(const cJSON *object, const char *key) {
    return key ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

static cJSON *text_settings(cJSON *json) {
    cJSON *text = member_of(json, TEXT_CONFIG);
    return cJSON_IsObject(text) ? text : json;
}

const cJSON *model_config_get(const cJSON *json, const char *key) {
    const cJSON *outer = json_get(json, key);
    return outer ? outer : json_get(json_get(json, TEXT_CONFIG), key);
}

cJSON *model_config_take(cJSON *json, const char *key) {
    cJSON *value = cJSON_Duplicate(model_config_get(json, key), true);
    cJSON_DeleteItemFromObjectCaseSensitive(json, key);
    cJSON_DeleteItemFromObjectCaseSensitive(text_settings(json), key);
    return value;
}

static const char *const TORCH_DTYPES[DTYPE_COUNT] = {
    [DTYPE_F32] = "float32", [DTYPE_BF16] = "bfloat16", [DTYPE_F16] = "float16"};

DType model_config_dtype(const cJSON *json) {
    const cJSON *value = model_config_get(json, "dtype");
    const char *name = cJSON_GetStringValue(value ? value : model_config_get(json, "torch_dtype"));
    for (int type = 0; name && type < DTYPE_COUNT; type++)
        if (strcmp(name, TORCH_DTYPES[type]) == 0)
            return (DType)type;
    return DTYPE_F32;
}

static bool set_dtype(cJSON *object, DType type) {
    return json_set(object, "dtype", cJSON_CreateString(TORCH_DTYPES[type])) &&
           json_set(object, "torch_dtype", cJSON_CreateString(TORCH_DTYPES[type]));
}

bool model_config_round(cJSON *json, DType type) {
    bool set = set_dtype(json, type);
    for (cJSON *tower = json->child; set && tower; tower = tower->next)
        if (cJSON_IsObject(tower) && (json_get(tower, "dtype") || json_get(tower, "torch_dtype")))
            set = set_dtype(tower, type);
    return set;
}

// NULL for a config that will be refused.
static const Family *family_of(const cJSON *json) {
    const Wrapper *wrapper;
    return families_find(json, &wrapper, &(Error){0});
}

bool model_config_has(const cJSON *json, const char *key) {
    const Family *family = family_of(json);
    return member_of(json, key) || member_of(member_of(json, TEXT_CONFIG), key) ||
           (family && rope_settings_include(family, key));
}

bool model_config_set(cJSON *json, const char *key, cJSON *value) {
    cJSON *text = text_settings(json);
    if (!member_of(json, key))
        return json_set(text, key, value);
    bool repeated = text == json || !member_of(text, key) || json_set(text, key, cJSON_Duplicate(value, true));
    return json_set(json, key, value) && repeated;
}

// Transformers insists on a type for each layer, even where they all are the same.
static void drop_spare_types(cJSON *settings, const cJSON *layers) {
    cJSON *types = member_of(settings, "layer_types");
    for (int count = cJSON_GetArraySize(types); json_is_integer(layers) && count > layers->valueint && count > 0;
         count--)
        cJSON_DeleteItemFromArray(types, count - 1);
}

bool model_config_override(cJSON *json, const char *key, const cJSON *value) {
    const Family *family = family_of(json);
    cJSON *settings = text_settings(json);
    if (settings != json && strcmp(key, TEXT_CONFIG) == 0 && cJSON_IsObject(value)) {
        bool overridden = true;
        for (const cJSON *member = value->child; overridden && member; member = member->next)
            overridden = model_config_override(json, member->string, member);
        return overridden;
    }
    if (family && rope_settings_include(family, key))
        return rope_settings_override(settings, family, key, value);
    if (family && !family->full_interval.fallback && strcmp(key, family->layers.key) == 0)
        drop_spare_types(settings, value);
    return model_config_set(json, key, cJSON_Duplicate(value, true));
}

bool model_config_affects_inference(const cJSON *json, const ModelConfig *config, const char *key) {
    const Family *family = config->family;
    const char *const only_training[] = {family->embedding_dropout.key, family->attention_dropout.key,
                                         family->residual_dropout.key,  family->padding.key,
                                         family->context.key,           "initializer_range"};
    for (size_t i = 0; i < COUNT_OF(only_training); i++)
        if (only_training[i] && strcmp(key, only_training[i]) == 0)
            return false;
    return rope_settings_include(family, key) || !model_config_ignores(json, key);
}

bool model_config_resize(cJSON *json, ModelConfig *config, int vocabulary) {
    const Family *family = config->family;
    config->vocabulary = vocabulary;
    if (config->layer_inputs.width > 0 && config->layer_inputs.vocabulary < vocabulary) {
        config->layer_inputs.vocabulary = vocabulary;
        if (!model_config_set(json, family->layer_inputs.vocabulary.key, cJSON_CreateNumber(vocabulary)))
            return false;
    }
    return model_config_set(json, family->vocabulary.key, cJSON_CreateNumber(vocabulary));
}

// Transformers wants these to be floats in Python's sense: 8.0, not 8. Values from a spec have lost their points.
static void make_floats(cJSON *object, const Family *family) {
    const char *const keys[] = {"factor",    "low_freq_factor",  "high_freq_factor", "beta_fast",
                                "beta_slow", "attention_factor", ROPE_SHARE,         family->soft_cap_key};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_make_float(member_of(object, keys[i]));
    for (cJSON *member = object->child; member; member = member->next)
        if (cJSON_IsObject(member))
            make_floats(member, family);
}

static bool set_type_and_tie(cJSON *object, const ModelConfig *config) {
    return json_set(object, config->family->tied.key, cJSON_CreateBool(config->tied)) && set_dtype(object, DTYPE_F32);
}

bool model_config_complete(cJSON *json, const ModelConfig *config, bool classifies, Error *error) {
    const Family *family = config->family;
    const char *architecture = config->wrapper ? config->wrapper->architecture : family->architecture;
    cJSON *settings = text_settings(json);
    bool has_idle_default = family->padding.key && family->padding.fallback >= 0 && config->padding_token == NO_TOKEN;
    if ((!classifies && !json_set(json, "architectures", cJSON_CreateStringArray(&architecture, 1))) ||
        !set_type_and_tie(json, config) || !set_type_and_tie(settings, config) ||
        !rope_settings_complete(settings, family) ||
        (has_idle_default && !json_set(settings, family->padding.key, cJSON_CreateNull())))
        return fail_memory(error);
    make_floats(settings, family);
    return true;
}
