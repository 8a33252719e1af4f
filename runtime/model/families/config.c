#include "runtime/model/families/config.h"

#include <math.h>
#include <string.h>

#include "runtime/model/families/classes.h"
#include "runtime/model/families/families.h"
#include "runtime/model/families/layer_config.h"

enum { MAX_VOCABULARY = 1 << 24, MAX_TOKEN_TYPES = 1 << 10 };

static ActivationKind read_activation(ConfigReader *reader) {
    static const struct {
        const char *name;
        ActivationKind kind;
    } NAMES[] = {
        {"gelu_new", ACTIVATION_GELU_TANH},  {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"gelu", ACTIVATION_GELU},
        {"silu", ACTIVATION_SILU},           {"swish", ACTIVATION_SILU},
        {"relu", ACTIVATION_RELU},
    };
    const char *key = reader->family->activation.key;
    const char *name =
        config_look_up(reader, key) ? json_string(reader->json, key, "") : reader->family->activation.fallback;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(name, NAMES[i].name) == 0)
            return NAMES[i].kind;
    config_decline(reader, "the config's %s \"%.100s\" is not implemented; gelu, gelu_new, silu and relu are", key,
                   name);
    return ACTIVATION_RELU;
}

// A negative id counts from the end, as in PyTorch. A default is for the family's own vocabulary, and may not fit.
static int read_padding_token(ConfigReader *reader, int vocabulary) {
    ConfigSetting setting = reader->family->padding;
    if (!config_look_up(reader, setting.key))
        return setting.key && !config_is_null(reader, setting.key) && setting.fallback < vocabulary
                   ? (int)setting.fallback
                   : NO_TOKEN;
    int id = config_count(reader, setting, -vocabulary, vocabulary - 1);
    return id < 0 ? id + vocabulary : id;
}

// A language model has no use for it, so nothing about it is refused.
static int read_filler_token(const ConfigReader *reader, const ModelConfig *config) {
    int64_t id = json_integer(reader->json, PAD_TOKEN_KEY, config->padding_token);
    return id >= 0 && id < config->vocabulary ? (int)id : NO_TOKEN;
}

static void refuse_seeing_ahead(ConfigReader *reader) {
    const char *key = reader->family->bidirectional_key;
    const cJSON *value = config_look_up(reader, key);
    bool sees_ahead = value && !cJSON_IsFalse(value) && strcmp(json_string(reader->json, key, ""), "vision") != 0;
    if (sees_ahead || !json_bool(reader->json, "is_causal", true))
        config_decline(reader, "the config's %s asks for attention in both directions, which is not implemented",
                       sees_ahead ? key : "is_causal");
}

static void refuse_other_encoders(ConfigReader *reader) {
    const char *key = "position_embedding_type";
    const char *positions = config_look_up(reader, key) ? json_string(reader->json, key, "") : "absolute";
    if (strcmp(positions, "absolute") != 0)
        config_decline(reader, "the config's %s \"%.100s\" is not implemented; \"absolute\" is", key, positions);
    static const char *const FLAGS[] = {"is_causal", "is_decoder"};
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++)
        if (config_flag(reader, (ConfigSetting){FLAGS[i], false}))
            config_decline(reader, "the config's %s is not implemented for %s", FLAGS[i], reader->family->type);
}

static void refuse_extensions(ConfigReader *reader) {
    static const char *const KEYS[] = {"pruned_heads", "add_cross_attention", "is_encoder_decoder"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const cJSON *value = config_look_up(reader, KEYS[i]);
        if (value && (cJSON_IsTrue(value) || value->child))
            config_decline(reader, "the config's %s is not implemented", KEYS[i]);
    }
    if (config_flag(reader, (ConfigSetting){reader->family->experts_key, false}))
        config_decline(reader, "the config's %s asks for a mixture of experts, which is not implemented",
                       reader->family->experts_key);
    (reader->family->anatomy->is_encoder ? refuse_other_encoders : refuse_seeing_ahead)(reader);
}

// Leaves the reader on the text model's settings.
static void unwrap(ConfigReader *reader, ModelConfig *config) {
    const Wrapper *wrapper = config->wrapper;
    const cJSON *text = config_look_up(reader, TEXT_CONFIG);
    const char *tie = reader->family->tied.key;
    bool has_own_tie = config_look_up(reader, tie);
    config->tied = config_flag(reader, (ConfigSetting){tie, wrapper->tied});
    if (!text && wrapper->may_be_flat)
        return;
    if (!cJSON_IsObject(text))
        config_refuse(reader, "the config's " TEXT_CONFIG " must be an object");
    reader->json = text;
    refuse_extensions(reader);
    if (!config->tied && (!has_own_tie || wrapper->may_be_flat))
        config->tied = config_flag(reader, (ConfigSetting){tie, false});
}

static void read_layer_inputs(ConfigReader *reader, ModelConfig *config) {
    const Family *family = reader->family;
    config->layer_inputs.width = config_count(reader, family->layer_inputs.width, 0, MAX_DIMENSION / MODEL_MAX_LAYERS);
    if (config->layer_inputs.width == 0)
        return;
    config->layer_inputs.vocabulary = config_count(reader, family->layer_inputs.vocabulary, 2, MAX_VOCABULARY);
    if (config->layer_inputs.vocabulary < config->vocabulary)
        config_refuse(reader, "the config's %s (%d) must be at least its %s (%d)", family->layer_inputs.vocabulary.key,
                      config->layer_inputs.vocabulary, family->vocabulary.key, config->vocabulary);
}

static void read_encoder(ConfigReader *reader, ModelConfig *config) {
    const Family *family = reader->family;
    ConfigSetting dropout = family->head_dropout;
    if (dropout.fallback == AS_RESIDUAL)
        dropout.fallback = config->residual_dropout;
    config->head_dropout = config_fraction(reader, dropout);
    config->token_types = config_count(reader, family->token_types, 1, MAX_TOKEN_TYPES);
    config->sinusoids = config_flag(reader, family->sinusoids);
    if (!family->anatomy->counts_from_padding)
        return;
    config->first_position = config->padding_token + 1;
    config->context -= config->first_position;
    if (config->padding_token == NO_TOKEN || config->context < 1)
        config_refuse(reader,
                      "positions count on from the config's %s, so it must be set, and be 2 or more below its %s",
                      family->padding.key, family->context.key);
}

static void read_text_model(ConfigReader *reader, ModelConfig *config) {
    const Family *family = reader->family;
    config->vocabulary = config_count(reader, family->vocabulary, 2, MAX_VOCABULARY);
    config->context =
        config_count(reader, family->context, 2, family->anatomy->position_embedding ? MAX_DIMENSION : MAX_CONTEXT);
    config->width = config_count(reader, family->width, 1, MAX_DIMENSION);
    config->padding_token = read_padding_token(reader, config->vocabulary);
    config->filler_token = read_filler_token(reader, config);
    config->parallel = config_flag(reader, family->parallel);
    config->activation = read_activation(reader);
    config->norm_epsilon = (float)config_positive(reader, family->norm_epsilon);
    config->embedding_dropout = config_fraction(reader, family->embedding_dropout);
    config->residual_dropout = config_fraction(reader, family->residual_dropout);
    if (!config->wrapper || !config->wrapper->ignores_soft_cap)
        config->soft_cap = (float)config_optional(reader, (ConfigSetting){family->soft_cap_key, 0});
    if (model_is_encoder(config))
        read_encoder(reader, config);
    read_layer_inputs(reader, config);
    layer_config_read(reader, config);
    config->output_deviation = config->deviation = config_fraction(reader, (ConfigSetting){"initializer_range", 0.02});
    if (family->anatomy->shrinks_outputs)
        config->output_deviation /= sqrtf(2.0F * (float)config->layer_count);
}

static bool read_config(ConfigReader *reader, ModelConfig *config) {
    config_look_up(reader, "model_type");
    *config = (ModelConfig){.classes = classes_count(reader->json)};
    if (!(reader->family = config->family = families_find(reader->json, &config->wrapper, reader->error)))
        return false;
    refuse_extensions(reader);
    if (config->wrapper)
        unwrap(reader, config);
    else
        config->tied = config_flag(reader, config->family->tied);
    read_text_model(reader, config);
    return !reader->failed;
}

bool model_config_parse(const cJSON *json, ModelConfig *config, Error *error) {
    return read_config(&(ConfigReader){.json = json, .error = error}, config);
}

bool model_config_ignores(const cJSON *json, const char *key) {
    ConfigReader reader = {.json = json, .watched = key, .error = &(Error){0}};
    ModelConfig config;
    return read_config(&reader, &config) && reader.watched;
}
