#include "runtime/model/config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_DIMENSION = 1 << 20, MAX_VOCABULARY = 1 << 24, MAX_CONTEXT = 1 << 30, MAX_HEAD_SIZE = 256 };

// Transformers' defaults, where the families differ. A `key_value_heads` or `head_size` of 0 is derived.
static const struct Family {
    const char *type, *architecture;
    int vocabulary, context, mlp_width, key_value_heads, head_size;
} FAMILIES[] = {
    [FAMILY_GPT2] = {"gpt2", "GPT2LMHeadModel", 50257, 1024, 0, 0, 0},
    [FAMILY_LLAMA] = {"llama", "LlamaForCausalLM", 32000, 2048, 11008, 0, 0},
    [FAMILY_MISTRAL] = {"mistral", "MistralForCausalLM", 32000, 131072, 14336, 8, 0},
    [FAMILY_QWEN2] = {"qwen2", "Qwen2ForCausalLM", 151936, 32768, 22016, 32, 0},
    [FAMILY_QWEN3] = {"qwen3", "Qwen3ForCausalLM", 151936, 32768, 22016, 32, 128},
};

// Keeps the first error and gives fallbacks from then on, so that settings read as a plain list.
typedef struct {
    Error *error;
    bool failed;
} Reader;

#define refuse(reader, ...)                                                                                            \
    ((reader)->failed ? (void)0 : ((reader)->failed = true, error_set((reader)->error, ERROR_BAD_MODEL, __VA_ARGS__)))

static int read_count(Reader *reader, const cJSON *json, const char *key, int fallback, int least, int most) {
    const cJSON *value = json_get(json, key);
    if (!value)
        return fallback;
    if (json_is_integer(value) && value->valuedouble >= least && value->valuedouble <= most)
        return (int)value->valuedouble;
    refuse(reader, "the config's %s must be a whole number from %d to %d", key, least, most);
    return fallback;
}

static int read_size(Reader *reader, const cJSON *json, const char *key, int fallback) {
    return read_count(reader, json, key, fallback, 1, MAX_DIMENSION);
}

static double read_positive(Reader *reader, const cJSON *json, const char *key, double fallback) {
    double value = json_get(json, key) ? json_number(json, key, NAN) : fallback;
    if (value > 0 && isfinite(value))
        return value;
    refuse(reader, "the config's %s must be a positive number", key);
    return 1;
}

// For a probability or a deviation.
static float read_fraction(Reader *reader, const cJSON *json, const char *key, double fallback) {
    double value = json_get(json, key) ? json_number(json, key, NAN) : fallback;
    if (value >= 0 && value < 1 && (float)value < 1)
        return (float)value;
    refuse(reader, "the config's %s must be at least 0 and below 1", key);
    return 0;
}

static bool read_flag(Reader *reader, const cJSON *json, const char *key, bool fallback) {
    if (json_get(json, key) && !cJSON_IsBool(json_get(json, key)))
        refuse(reader, "the config's %s must be true or false", key);
    return json_bool(json, key, fallback);
}

static bool is_null(const cJSON *json, const char *key) {
    return cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(json, key));
}

static ActivationKind read_activation(Reader *reader, const cJSON *json, const char *key, const char *fallback) {
    static const struct {
        const char *name;
        ActivationKind kind;
    } NAMES[] = {
        {"gelu_new", ACTIVATION_GELU_TANH},  {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"gelu", ACTIVATION_GELU},
        {"silu", ACTIVATION_SILU},           {"swish", ACTIVATION_SILU},
        {"relu", ACTIVATION_RELU},
    };
    const char *name = json_get(json, key) ? json_string(json, key, "") : fallback;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(name, NAMES[i].name) == 0)
            return NAMES[i].kind;
    refuse(reader, "the config's %s \"%s\" is not implemented; gelu, gelu_new, silu and relu are", key, name);
    return ACTIVATION_RELU;
}

// GPT-2's config takes the other families' name for a size too, and prefers it.
static const char *spelling(const cJSON *json, const char *common, const char *own) {
    return json_get(json, common) ? common : own;
}

static void read_gpt2(Reader *reader, const cJSON *json, ModelConfig *config) {
    config->context = read_count(reader, json, spelling(json, "max_position_embeddings", "n_positions"),
                                 FAMILIES[FAMILY_GPT2].context, 2, MAX_DIMENSION);
    config->width = read_size(reader, json, spelling(json, "hidden_size", "n_embd"), 768);
    config->layers = read_count(reader, json, spelling(json, "num_hidden_layers", "n_layer"), 12, 1, MODEL_MAX_LAYERS);
    int heads = read_size(reader, json, spelling(json, "num_attention_heads", "n_head"), 12);
    if (config->width % heads != 0)
        refuse(reader, "the config's n_embd (%d) must be a multiple of n_head (%d)", config->width, heads);
    config->heads = (Heads){heads, heads, config->width / heads};
    config->mlp_width = read_size(reader, json, "n_inner", 4 * config->width);
    config->activation = read_activation(reader, json, "activation_function", "gelu_new");
    config->norm_epsilon = (float)read_positive(reader, json, "layer_norm_epsilon", 1e-5);
    config->qkv_bias = config->output_bias = config->mlp_bias = true;
    config->scale_attention = read_flag(reader, json, "scale_attn_weights", true);
    config->scale_attention_by_layer = read_flag(reader, json, "scale_attn_by_inverse_layer_idx", false);
    config->embedding_dropout = read_fraction(reader, json, "embd_pdrop", 0.1);
    config->attention_dropout = read_fraction(reader, json, "attn_pdrop", 0.1);
    config->residual_dropout = read_fraction(reader, json, "resid_pdrop", 0.1);
}

static void read_rope(Reader *reader, const cJSON *json, ModelConfig *config) {
    const char *key = json_get(json, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const cJSON *settings = json_get(json, key);
    if (settings && !cJSON_IsObject(settings))
        refuse(reader, "the config's %s must be an object", key);
    if (json_number(settings, "partial_rotary_factor", json_number(json, "partial_rotary_factor", 1)) != 1)
        refuse(reader, "the config's partial_rotary_factor is not implemented");
    RopeConfig *rope = &config->rope;
    rope->theta = read_positive(reader, settings, "rope_theta", read_positive(reader, json, "rope_theta", 10000));
    rope->factor = 1;
    const char *type = json_string(settings, "rope_type", json_string(settings, "type", "default"));
    if (strcmp(type, "default") == 0)
        return;
    rope->llama3 = strcmp(type, "llama3") == 0;
    if (!rope->llama3 && strcmp(type, "linear") != 0)
        refuse(reader, "the config's %s of type \"%s\" is not implemented; default, linear and llama3 are", key, type);
    rope->factor = read_positive(reader, settings, "factor", 0);
    if (!rope->llama3)
        return;
    rope->low_frequency_factor = read_positive(reader, settings, "low_freq_factor", 0);
    rope->high_frequency_factor = read_positive(reader, settings, "high_freq_factor", 0);
    rope->original_context = read_positive(reader, settings, "original_max_position_embeddings", config->context);
    if (rope->high_frequency_factor <= rope->low_frequency_factor)
        refuse(reader, "the config's high_freq_factor must be above its low_freq_factor");
}

static void read_windows(Reader *reader, const cJSON *json, ModelConfig *config) {
    bool mistral = config->family == FAMILY_MISTRAL;
    if (config->family == FAMILY_LLAMA || is_null(json, "sliding_window") ||
        !(mistral || read_flag(reader, json, "use_sliding_window", false)))
        return;
    int window = read_count(reader, json, "sliding_window", 4096, 1, MAX_CONTEXT);
    const cJSON *types = json_get(json, "layer_types");
    if (mistral && types)
        refuse(reader, "the config's layer_types is not implemented for mistral");
    if (types && (!cJSON_IsArray(types) || cJSON_GetArraySize(types) != config->layers))
        refuse(reader, "the config's layer_types must list %d layers", config->layers);
    int first = mistral ? 0 : read_count(reader, json, "max_window_layers", 28, 0, MAX_DIMENSION);
    for (int layer = 0; layer < config->layers && !reader->failed; layer++) {
        const char *type = types ? cJSON_GetStringValue(cJSON_GetArrayItem(types, layer))
                                 : (layer >= first ? "sliding_attention" : "full_attention");
        if (type && strcmp(type, "sliding_attention") == 0)
            config->windows[layer] = window;
        else if (!type || strcmp(type, "full_attention") != 0)
            refuse(reader, "the config's layer_types has \"%s\", which is not implemented", type ? type : "?");
    }
}

static void read_llama_like(Reader *reader, const cJSON *json, ModelConfig *config) {
    const struct Family *family = &FAMILIES[config->family];
    config->context = read_count(reader, json, "max_position_embeddings", family->context, 2, MAX_CONTEXT);
    config->width = read_size(reader, json, "hidden_size", 4096);
    config->mlp_width = read_size(reader, json, "intermediate_size", family->mlp_width);
    config->layers = read_count(reader, json, "num_hidden_layers", 32, 1, MODEL_MAX_LAYERS);

    Heads *heads = &config->heads;
    heads->query = read_count(reader, json, "num_attention_heads", 32, 1, MAX_DIMENSION / MAX_HEAD_SIZE);
    bool ungrouped = !family->key_value_heads || is_null(json, "num_key_value_heads");
    heads->key_value =
        read_size(reader, json, "num_key_value_heads", ungrouped ? heads->query : family->key_value_heads);
    heads->size =
        read_size(reader, json, "head_dim", family->head_size ? family->head_size : config->width / heads->query);
    if (heads->query % heads->key_value != 0)
        refuse(reader, "the config's num_attention_heads (%d) must be a multiple of num_key_value_heads (%d)",
               heads->query, heads->key_value);
    if (heads->size == 0 || heads->size % 2 != 0)
        refuse(reader, "the config's head_dim (%d) must be positive and even, for rotary positions", heads->size);

    config->activation = read_activation(reader, json, "hidden_act", "silu");
    config->norm_epsilon = (float)read_positive(reader, json, "rms_norm_eps", 1e-6);
    if (config->family == FAMILY_LLAMA || config->family == FAMILY_QWEN3)
        config->output_bias = read_flag(reader, json, "attention_bias", false);
    config->qkv_bias = config->output_bias || config->family == FAMILY_QWEN2;
    config->mlp_bias = config->family == FAMILY_LLAMA && read_flag(reader, json, "mlp_bias", false);
    config->scale_attention = true;
    config->attention_dropout = read_fraction(reader, json, "attention_dropout", 0);
    if (json_get(json, "pad_token_id")) { // a negative one counts from the end, as in PyTorch
        int id = read_count(reader, json, "pad_token_id", 0, -config->vocabulary, config->vocabulary - 1);
        config->padding_token = id < 0 ? id + config->vocabulary : id;
    }
    read_rope(reader, json, config);
    read_windows(reader, json, config);
}

static void refuse_extensions(Reader *reader, const cJSON *json) {
    static const char *const KEYS[] = {"quantization_config", "pruned_heads", "add_cross_attention",
                                       "is_encoder_decoder"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const cJSON *value = json_get(json, KEYS[i]);
        if (value && (cJSON_IsTrue(value) || value->child))
            refuse(reader, "the config's %s is not implemented", KEYS[i]);
    }
    if (!json_bool(json, "is_causal", true))
        refuse(reader, "the config's is_causal: false is not implemented");
}

bool model_config_parse(const cJSON *json, ModelConfig *config, Error *error) {
    const char *type = json_string(json, "model_type", NULL);
    if (!type)
        return fail(error, ERROR_BAD_MODEL, "the config has no model_type");
    size_t family = 0;
    while (family < COUNT_OF(FAMILIES) && strcmp(type, FAMILIES[family].type) != 0)
        family++;
    if (family == COUNT_OF(FAMILIES))
        return fail(error, ERROR_BAD_MODEL,
                    "the config's model_type \"%s\" is not implemented; gpt2, llama, mistral, qwen2 and qwen3 are",
                    type);

    Reader reader = {.error = error};
    *config = (ModelConfig){.family = (ModelFamily)family, .padding_token = -1};
    refuse_extensions(&reader, json);
    config->vocabulary = read_count(&reader, json, "vocab_size", FAMILIES[family].vocabulary, 2, MAX_VOCABULARY);
    config->initializer_range = read_fraction(&reader, json, "initializer_range", 0.02);
    config->tied = read_flag(&reader, json, "tie_word_embeddings", family == FAMILY_GPT2);
    if (family == FAMILY_GPT2)
        read_gpt2(&reader, json, config);
    else
        read_llama_like(&reader, json, config);
    if (config->heads.size > MAX_HEAD_SIZE)
        refuse(&reader, "attention heads of size %d are not implemented; the limit is %d", config->heads.size,
               MAX_HEAD_SIZE);
    return !reader.failed;
}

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
    bool complete =
        json_set(json, "architectures", cJSON_CreateStringArray(&FAMILIES[config->family].architecture, 1)) &&
        json_set(json, "tie_word_embeddings", cJSON_CreateBool(config->tied)) &&
        json_set(json, "dtype", cJSON_CreateString("float32")) &&
        json_set(json, "torch_dtype", cJSON_CreateString("float32"));
    if (complete && config->family != FAMILY_GPT2) {
        const RopeConfig *rope = &config->rope;
        cJSON_DeleteItemFromObjectCaseSensitive(json, "rope_scaling");
        complete = json_set(json, "rope_parameters", describe_rope(rope, true)) &&
                   json_set(json, "rope_theta", cJSON_CreateNumber(rope->theta)) &&
                   (!(rope->llama3 || rope->factor != 1) || json_set(json, "rope_scaling", describe_rope(rope, false)));
    }
    return complete || fail_memory(error);
}
