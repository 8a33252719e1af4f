#include "runtime/common/spec/lora_spec.h"

#include "runtime/common/spec/validation.h"

static const char *const TASK_TYPES[] = {"CAUSAL_LM", "SEQ_CLS", NULL};

static bool is_names(const cJSON *value) {
    bool valid = cJSON_IsArray(value);
    for (const cJSON *name = value->child; valid && name; name = name->next)
        valid = fields_is_text(name);
    return valid;
}

static bool check_names(const cJSON *value, const char *path, Error *error) {
    return is_names(value) || fields_expected(path, "a list of strings that are not empty", value, error);
}

static bool check_targets(const cJSON *value, const char *path, Error *error) {
    return fields_is_text(value) || (is_names(value) && value->child) ||
           fields_expected(path, "a list of module names, \"all-linear\" or a regular expression", value, error);
}

const Field LORA_FIELDS[] = {
#define FIELD(...) FIELD_ROW(LoraSpec, __VA_ARGS__)
#include "runtime/common/spec/lora_spec.def"

    {"fan_in_fan_out", .role = FIELD_IGNORED, .help = "it follows from the model"},
    {"base_model_name_or_path", .role = FIELD_IGNORED, .help = "the spec's model is the base"},
    FIELD_IGNORE("auto_mapping"),
    FIELD_IGNORE("inference_mode"),
    FIELD_IGNORE("megatron_core"),
    FIELD_IGNORE("peft_version"),
    FIELD_IGNORE("qalora_group_size"),
    FIELD_IGNORE("revision"),
    FIELD_IGNORE("runtime_config"),

    FIELD_REFUSE("peft_type", "[\"LORA\"]", "only \"LORA\" is"),
    FIELD_REFUSE("bias", "[\"none\"]", "only \"none\" is"),
    FIELD_REFUSE("init_lora_weights", "[true]", "only true is"),
    FIELD_REFUSE("exclude_modules", "[[]]", "name the modules to keep in target_modules"),
    FIELD_REFUSE("layers_to_transform", NULL, "give target_modules as a regular expression"),
    FIELD_REFUSE("layers_pattern", NULL, "give target_modules as a regular expression"),
    FIELD_REFUSE("trainable_token_indices", NULL, "put the embedding in modules_to_save"),
    FIELD_REFUSE("alpha_pattern", "[{}]", NULL),
    FIELD_REFUSE("rank_pattern", "[{}]", NULL),
    FIELD_REFUSE("loftq_config", "[{}]", NULL),
    FIELD_REFUSE("ensure_weight_tying", "[false]", NULL),
    FIELD_REFUSE("lora_bias", "[false]", NULL),
    FIELD_REFUSE("use_dora", "[false]", NULL),
    FIELD_REFUSE("use_qalora", "[false]", NULL),
    FIELD_REFUSE("target_parameters", "[[]]", NULL),
    FIELD_REFUSE("alora_invocation_tokens", NULL, NULL),
    FIELD_REFUSE("arrow_config", NULL, NULL),
    FIELD_REFUSE("astra_config", NULL, NULL),
    FIELD_REFUSE("corda_config", NULL, NULL),
    FIELD_REFUSE("eva_config", NULL, NULL),
    FIELD_REFUSE("kasa_config", NULL, NULL),
    FIELD_REFUSE("layer_replication", NULL, NULL),
    FIELD_REFUSE("lora_ga_config", NULL, NULL),
    FIELD_REFUSE("megatron_config", NULL, NULL),
    FIELD_REFUSE("monteclora_config", NULL, NULL),
    FIELD_REFUSE("use_bdlora", NULL, NULL),
    FIELD_REFUSE("velora_config", NULL, NULL),
    {0},
};

const char *lora_task_type(bool classifies) {
    return TASK_TYPES[classifies];
}
