#include "runtime/model/families/config.h"

#include <math.h>
#include <string.h>

#include "runtime/model/families/families.h"

enum { MAX_DIMENSION = 1 << 20, MAX_VOCABULARY = 1 << 24, MAX_CONTEXT = 1 << 30, MAX_HEAD_SIZE = 256 };

// Keeps the first error and gives fallbacks from then on, so that settings read as a plain list.
typedef struct {
    const cJSON *json; // the config, or an object in it
    const Family *family;
    const char *watched; // a key of the config that becomes NULL when it is looked for
    Error *error;
    bool failed;
} ConfigReader;

#define refuse(reader, ...)                                                                                            \
    ((reader)->failed ? (void)0 : ((reader)->failed = true, error_set((reader)->error, ERROR_BAD_MODEL, __VA_ARGS__)))

// NULL for a NULL key.
static const cJSON *look_up(ConfigReader *reader, const char *key) {
    if (key && reader->watched && strcmp(key, reader->watched) == 0)
        reader->watched = NULL;
    return key ? json_get(reader->json, key) : NULL;
}

static bool is_null(const ConfigReader *reader, const char *key) {
    return key && cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(reader->json, key));
}

// The setting's value or NULL, with its key changed to the spelling that the config uses.
static const cJSON *find(ConfigReader *reader, ConfigSetting *setting) {
    const Family *family = reader->family;
    for (int i = 0; setting->key && i < MAX_ALIASES && family->aliases[i].key; i++)
        if (strcmp(setting->key, family->aliases[i].key) == 0 && look_up(reader, family->aliases[i].alias))
            setting->key = family->aliases[i].alias;
    return look_up(reader, setting->key);
}

static int read_count(ConfigReader *reader, ConfigSetting setting, int least, int most) {
    const cJSON *value = find(reader, &setting);
    if (value && json_is_integer(value) && value->valuedouble >= least && value->valuedouble <= most)
        return (int)value->valuedouble;
    if (value)
        refuse(reader, "the config's %s must be a whole number from %d to %d", setting.key, least, most);
    return (int)setting.fallback;
}

// `derived` stands for a default of 0.
static int read_size(ConfigReader *reader, ConfigSetting setting, int derived) {
    int size = read_count(reader, setting, 1, MAX_DIMENSION);
    return size ? size : derived;
}

// NaN for what is no number.
static double read_number(ConfigReader *reader, ConfigSetting *setting) {
    const cJSON *value = find(reader, setting);
    return value ? cJSON_GetNumberValue(value) : setting->fallback;
}

static double read_positive(ConfigReader *reader, ConfigSetting setting) {
    double value = read_number(reader, &setting);
    if (value > 0 && isfinite(value))
        return value;
    refuse(reader, "the config's %s must be a positive number", setting.key);
    return 1;
}

// For a probability or a deviation.
static float read_fraction(ConfigReader *reader, ConfigSetting setting) {
    double value = read_number(reader, &setting);
    if (value >= 0 && value < 1 && (float)value < 1)
        return (float)value;
    refuse(reader, "the config's %s must be at least 0 and below 1", setting.key);
    return 0;
}

static bool read_flag(ConfigReader *reader, ConfigSetting setting) {
    const cJSON *value = find(reader, &setting);
    if (value && !cJSON_IsBool(value))
        refuse(reader, "the config's %s must be true or false", setting.key);
    return value ? cJSON_IsTrue(value) : setting.fallback != 0;
}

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
    const char *name = look_up(reader, key) ? json_string(reader->json, key, "") : reader->family->activation.fallback;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(name, NAMES[i].name) == 0)
            return NAMES[i].kind;
    refuse(reader, "the config's %s \"%s\" is not implemented; gelu, gelu_new, silu and relu are", key, name);
    return ACTIVATION_RELU;
}

static bool is_rotary(const Family *family) {
    return !family->anatomy->position_embedding;
}

static Heads read_heads(ConfigReader *reader, int width) {
    const Family *family = reader->family;
    // All heads together are at most MAX_DIMENSION wide, as they are anyway where they divide the width.
    int most = family->head_size.key ? MAX_DIMENSION / MAX_HEAD_SIZE : MAX_DIMENSION;
    Heads heads = {.query = read_count(reader, family->query_heads, 1, most)};
    heads.key_value = read_size(reader, family->key_value_heads, heads.query);
    if (is_null(reader, family->key_value_heads.key))
        heads.key_value = heads.query;
    heads.size = read_size(reader, family->head_size, width / heads.query);

    static const char NO_MULTIPLE[] = "the config's %s (%d) must be a multiple of %s (%d)";
    if (!family->head_size.key && width % heads.query != 0)
        refuse(reader, NO_MULTIPLE, family->width.key, width, family->query_heads.key, heads.query);
    if (heads.query % heads.key_value != 0)
        refuse(reader, NO_MULTIPLE, family->query_heads.key, heads.query, family->key_value_heads.key, heads.key_value);
    if (is_rotary(family) && (heads.size == 0 || heads.size % 2 != 0))
        refuse(reader, "the config's head_dim (%d) must be positive and even, for rotary positions", heads.size);
    if (heads.size > MAX_HEAD_SIZE)
        refuse(reader, "attention heads of size %d are not implemented; the limit is %d", heads.size, MAX_HEAD_SIZE);
    return heads;
}

// `reader` is on the object of that name.
static void read_rope_scaling(ConfigReader *reader, const char *name, int context, RopeConfig *rope) {
    rope->theta = read_positive(reader, (ConfigSetting){"rope_theta", rope->theta});
    const char *type = json_string(reader->json, "rope_type", json_string(reader->json, "type", "default"));
    if (strcmp(type, "default") == 0)
        return;
    rope->llama3 = strcmp(type, "llama3") == 0;
    if (!rope->llama3 && strcmp(type, "linear") != 0)
        refuse(reader, "the config's %s of type \"%s\" is not implemented; default, linear and llama3 are", name, type);
    rope->factor = read_positive(reader, (ConfigSetting){"factor", 0});
    if (!rope->llama3)
        return;
    rope->low_frequency_factor = read_positive(reader, (ConfigSetting){"low_freq_factor", 0});
    rope->high_frequency_factor = read_positive(reader, (ConfigSetting){"high_freq_factor", 0});
    rope->original_context = read_positive(reader, (ConfigSetting){"original_max_position_embeddings", context});
    if (rope->high_frequency_factor <= rope->low_frequency_factor)
        refuse(reader, "the config's high_freq_factor must be above its low_freq_factor");
}

static RopeConfig read_rope(ConfigReader *reader, int head_size, int context) {
    const char *name = look_up(reader, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const cJSON *object = look_up(reader, name);
    if (object && !cJSON_IsObject(object))
        refuse(reader, "the config's %s must be an object", name);
    if (json_number(object, "partial_rotary_factor", json_number(reader->json, "partial_rotary_factor", 1)) != 1)
        refuse(reader, "the config's partial_rotary_factor is not implemented");
    RopeConfig rope = {
        .size = head_size, .theta = read_positive(reader, (ConfigSetting){"rope_theta", 10000}), .factor = 1};
    ConfigReader inner = {.json = object, .family = reader->family, .error = reader->error, .failed = reader->failed};
    read_rope_scaling(&inner, name, context, &rope);
    reader->failed = inner.failed;
    return rope;
}

static void read_windows(ConfigReader *reader, ModelConfig *config) {
    const Family *family = reader->family;
    if (is_null(reader, family->window.key) || !read_flag(reader, family->uses_window))
        return;
    int window = read_count(reader, family->window, 1, MAX_CONTEXT);
    const cJSON *types = look_up(reader, "layer_types");
    if (types && !family->first_window_layer.key)
        refuse(reader, "the config's layer_types is not implemented for %s", family->type);
    if (types && (!cJSON_IsArray(types) || cJSON_GetArraySize(types) != config->layer_count))
        refuse(reader, "the config's layer_types must list %d layers", config->layer_count);
    int first = read_count(reader, family->first_window_layer, 0, MAX_DIMENSION);
    for (int layer = 0; layer < config->layer_count && !reader->failed; layer++) {
        const char *type = types ? cJSON_GetStringValue(cJSON_GetArrayItem(types, layer))
                                 : (layer >= first ? "sliding_attention" : "full_attention");
        if (type && strcmp(type, "sliding_attention") == 0)
            config->layers[layer].attention.window = window;
        else if (!type || strcmp(type, "full_attention") != 0)
            refuse(reader, "the config's layer_types has \"%s\", which is not implemented", type ? type : "?");
    }
}

static AttentionConfig read_attention(ConfigReader *reader, int width) {
    const Family *family = reader->family;
    AttentionConfig attention = {.heads = read_heads(reader, width)};
    bool scales = read_flag(reader, (ConfigSetting){family->scale_key, true});
    attention.scale = scales ? 1 / sqrtf((float)attention.heads.size) : 1;
    attention.dropout = read_fraction(reader, family->attention_dropout);
    attention.qkv_bias = read_flag(reader, family->qkv_bias);
    attention.output_bias = read_flag(reader, family->output_bias);
    return attention;
}

static MlpConfig read_mlp(ConfigReader *reader, int width) {
    const Family *family = reader->family;
    MlpConfig mlp = {.width = read_size(reader, family->mlp_width, 4 * width), .gated = family->anatomy->gated};
    mlp.activation = read_activation(reader);
    mlp.bias = read_flag(reader, family->mlp_bias);
    return mlp;
}

static void read_layers(ConfigReader *reader, ModelConfig *config) {
    const Family *family = reader->family;
    config->layer_count = read_count(reader, family->layers, 1, MODEL_MAX_LAYERS);
    LayerConfig layer = {.block = family->anatomy->block, .attention = read_attention(reader, config->width)};
    layer.mlp = read_mlp(reader, config->width);
    bool scales_by_layer = read_flag(reader, (ConfigSetting){family->scale_by_layer_key, false});
    for (int index = 0; index < config->layer_count; index++) {
        config->layers[index] = layer;
        if (scales_by_layer)
            config->layers[index].attention.scale /= (float)(index + 1);
    }
    read_windows(reader, config);
    if (is_rotary(family))
        config->rope = read_rope(reader, layer.attention.heads.size, config->context);
}

// A negative id counts from the end, as in PyTorch.
static int read_padding_token(ConfigReader *reader, int vocabulary) {
    const char *key = reader->family->padding_key;
    if (!look_up(reader, key))
        return -1;
    int id = read_count(reader, (ConfigSetting){key, 0}, -vocabulary, vocabulary - 1);
    return id < 0 ? id + vocabulary : id;
}

static void refuse_extensions(ConfigReader *reader) {
    static const char *const KEYS[] = {"quantization_config", "pruned_heads", "add_cross_attention",
                                       "is_encoder_decoder"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const cJSON *value = look_up(reader, KEYS[i]);
        if (value && (cJSON_IsTrue(value) || value->child))
            refuse(reader, "the config's %s is not implemented", KEYS[i]);
    }
    if (!json_bool(reader->json, "is_causal", true))
        refuse(reader, "the config's is_causal: false is not implemented");
}

static bool read_config(ConfigReader *reader, ModelConfig *config) {
    const char *type = cJSON_GetStringValue(look_up(reader, "model_type"));
    if (!type)
        return fail(reader->error, ERROR_BAD_MODEL, "the config has no model_type");
    const Family *family = reader->family = families_find(type, reader->error);
    if (!family)
        return false;
    refuse_extensions(reader);
    *config = (ModelConfig){.family = family};
    config->vocabulary = read_count(reader, family->vocabulary, 2, MAX_VOCABULARY);
    config->context = read_count(reader, family->context, 2, is_rotary(family) ? MAX_CONTEXT : MAX_DIMENSION);
    config->width = read_count(reader, family->width, 1, MAX_DIMENSION);
    config->padding_token = read_padding_token(reader, config->vocabulary);
    config->tied = read_flag(reader, family->tied);
    config->norm_epsilon = (float)read_positive(reader, family->norm_epsilon);
    config->embedding_dropout = read_fraction(reader, family->embedding_dropout);
    config->residual_dropout = read_fraction(reader, family->residual_dropout);
    read_layers(reader, config);
    config->output_deviation = config->deviation = read_fraction(reader, (ConfigSetting){"initializer_range", 0.02});
    if (family->anatomy->shrinks_outputs)
        config->output_deviation /= sqrtf(2.0F * (float)config->layer_count);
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
