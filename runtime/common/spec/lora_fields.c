#include "runtime/common/spec/fields.h"

static bool check_targets(const cJSON *value, const char *path, Error *error) {
    return (cJSON_IsString(value) && *value->valuestring) || (fields_is_names(value) && value->child) ||
           fields_expected(path, "a list of module names, \"all-linear\" or a regular expression", value, error);
}

const char *const LORA_SETTINGS[] = {
    "r", "lora_alpha", "lora_dropout", "use_rslora", "target_modules", "modules_to_save", NULL,
};

const Field LORA_FIELDS[] = {
    {"r", FIELD_INTEGER, "8", "The rank", FIELD_RANGE(1, 4096)},
    {"lora_alpha", FIELD_NUMBER, "8", "The update is scaled by lora_alpha / r", .range = {0, 1e6, .above = true}},
    {"lora_dropout", FIELD_NUMBER, "0", "Dropout on the adapter's input", .range = {0, 1, .below = true}},
    {"use_rslora", FIELD_BOOLEAN, "false", .help = "Scale by lora_alpha / sqrt(r)"},
    {"target_modules", FIELD_CUSTOM, NULL, "Module names, \"all-linear\" or a regular expression; default: PEFT's",
     .schema = "{\"type\": [\"string\", \"array\"], \"items\": {\"type\": \"string\"}}", .check = check_targets},
    {"modules_to_save", FIELD_NAMES, .help = "Modules that are trained in full and saved with the adapter"},
    {"from", FIELD_STRING, .help = "A PEFT adapter's folder or an earlier job to continue; its settings apply"},
    {"merge", FIELD_BOOLEAN, "false", .help = "Export a whole model with the adapter merged in"},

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
    FIELD_REFUSE("task_type", "[\"CAUSAL_LM\"]", "only \"CAUSAL_LM\" is"),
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
