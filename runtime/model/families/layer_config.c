#include "runtime/model/families/layer_config.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model/families/rope_config.h"

// All heads together are at most twice MAX_DIMENSION wide.
enum { MAX_HEADS = 2 * MAX_DIMENSION / MAX_HEAD_SIZE };

static const char NO_MULTIPLE[] = "the config's %s (%d) must be a multiple of %s (%d)";

// The types of layers

static const cJSON *read_list(ConfigReader *reader, const char *key, int layers, bool may_be_longer) {
    const cJSON *list = config_look_up(reader, key);
    int size = cJSON_GetArraySize(list);
    if (list && (!cJSON_IsArray(list) || size < layers || (size > layers && !may_be_longer)))
        config_refuse(reader, "the config's %s must list %d layers", key, layers);
    return list;
}

static void read_rotating_layers(ConfigReader *reader, ModelConfig *config) {
    const RopeSettings *settings = &reader->family->rope;
    const cJSON *list = read_list(reader, settings->layers_key, config->layer_count, true);
    int gap = config_count(reader, settings->gap, 1, MAX_DIMENSION);
    for (int layer = 0; layer < config->layer_count; layer++) {
        const cJSON *entry = cJSON_GetArrayItem(list, layer);
        if (entry && !json_is_integer(entry))
            config_refuse(reader, "the config's %s must list 1 or 0 for each layer", settings->layers_key);
        bool rotates = entry ? entry->valueint != 0 : !gap || (layer + 1) % gap != 0;
        config->layers[layer].attention.rope = rotates && !reader->family->anatomy->position_embedding ? 0 : NO_ROPE;
    }
}

static LayerType usual_type(ConfigReader *reader, const ModelConfig *config, int layer) {
    const Family *family = reader->family;
    int interval = config_count(reader, family->full_interval, 1, MAX_DIMENSION);
    if (interval)
        return (layer + 1) % interval == 0 ? LAYER_FULL
                                           : (family->anatomy->linear_block ? LAYER_LINEAR : LAYER_SLIDING);
    if (family->rope.layers_key)
        return config->layers[layer].attention.rope == NO_ROPE ? LAYER_SLIDING : LAYER_FULL;
    return layer >= config_count(reader, family->first_window_layer, 0, MAX_DIMENSION) ? LAYER_SLIDING : LAYER_FULL;
}

static LayerType named_type(ConfigReader *reader, const cJSON *entry) {
    const char *name = cJSON_IsString(entry) ? entry->valuestring : "?";
    LayerType other = reader->family->anatomy->linear_block ? LAYER_LINEAR : LAYER_SLIDING;
    if (strcmp(name, layer_type_name(other)) == 0)
        return other;
    if (strcmp(name, layer_type_name(LAYER_FULL)) != 0)
        config_decline(reader, "the config's layer_types has \"%.100s\", which is not implemented for %s", name,
                       reader->family->type);
    return LAYER_FULL;
}

static void read_types(ConfigReader *reader, ModelConfig *config) {
    const Family *family = reader->family;
    bool slides = !config_is_null(reader, family->window.key) && config_flag(reader, family->uses_window);
    int window = slides ? config_count(reader, family->window, 1, MAX_CONTEXT) : 0;
    if (!window && !family->full_interval.fallback)
        return;
    const cJSON *types = read_list(reader, "layer_types", config->layer_count, false);
    if (types && !family->first_window_layer.key && !family->full_interval.fallback && !family->rope.layers_key)
        config_decline(reader, "the config's layer_types is not implemented for %s", family->type);
    for (int index = 0; index < config->layer_count && !reader->failed; index++) {
        LayerConfig *layer = &config->layers[index];
        layer->type = types ? named_type(reader, cJSON_GetArrayItem(types, index)) : usual_type(reader, config, index);
        if (family->ends_with_full_layer && index == config->layer_count - 1)
            layer->type = LAYER_FULL;
        if (layer->type == LAYER_SLIDING && !(layer->attention.window = window))
            config_refuse(reader, "the config has sliding layers, so its %s must be set", family->window.key);
    }
}

// Attention

static Heads read_heads(ConfigReader *reader, int width) {
    const Family *family = reader->family;
    Heads heads = {.query =
                       config_count(reader, family->query_heads, 1, family->head_size.key ? MAX_HEADS : MAX_DIMENSION)};
    heads.key_value = config_size(reader, family->key_value_heads, heads.query);
    if (config_is_null(reader, family->key_value_heads.key))
        heads.key_value = heads.query;
    heads.size = config_size(reader, family->head_size, width / heads.query);
    if (!family->head_size.key && width % heads.query != 0)
        config_refuse(reader, NO_MULTIPLE, family->width.key, width, family->query_heads.key, heads.query);
    return heads;
}

// Its keys are layers' numbers, which may have zeros in front.
static Heads read_listed_heads(ConfigReader *reader, const cJSON *listing, int layer, Heads heads) {
    const Family *family = reader->family;
    const cJSON *entry = listing ? listing->child : NULL;
    while (entry && (!entry->string || strtol(entry->string, NULL, 10) != layer))
        entry = entry->next;
    ConfigReader inner = config_enter(reader, entry, "per_layer_config");
    for (const cJSON *member = entry && !inner.failed ? entry->child : NULL; member; member = member->next)
        if (strcmp(member->string, family->head_size.key) != 0 &&
            strcmp(member->string, family->key_value_heads.key) != 0)
            config_decline(&inner, "%.100s in the config's per_layer_config is not implemented", member->string);
    heads.size = config_size(&inner, (ConfigSetting){family->head_size.key, 0}, heads.size);
    heads.key_value = config_size(&inner, (ConfigSetting){family->key_value_heads.key, 0}, heads.key_value);
    config_leave(reader, &inner);
    return heads;
}

static Heads read_layer_heads(ConfigReader *reader, const LayerConfig *layer, int index, Heads heads) {
    const Family *family = reader->family;
    if (!family->full_layers.head_size.key)
        return heads;
    const cJSON *listing = config_look_up(reader, "per_layer_config");
    if (listing || config_is_null(reader, "per_layer_config")) {
        config_enter(reader, listing, "per_layer_config");
        return read_listed_heads(reader, listing, index, heads);
    }
    if (layer->type == LAYER_FULL)
        heads.size = config_size(reader, family->full_layers.head_size, 0);
    if (layer->attention.keys_are_values)
        heads.key_value = config_size(reader, family->full_layers.key_value_heads, heads.key_value);
    return heads;
}

static void check_heads(ConfigReader *reader, Heads heads) {
    const Family *family = reader->family;
    if (heads.query % heads.key_value != 0)
        config_refuse(reader, NO_MULTIPLE, family->query_heads.key, heads.query, family->key_value_heads.key,
                      heads.key_value);
    if (heads.size == 0)
        config_refuse(reader, "the config's head_dim must be positive");
    if (heads.size > MAX_HEAD_SIZE)
        config_decline(reader, "attention heads of size %d are not implemented; the limit is %d", heads.size,
                       MAX_HEAD_SIZE);
}

static float read_scale(ConfigReader *reader, Heads heads, int index) {
    const Family *family = reader->family;
    double divisor = config_optional(reader, family->score_divisor);
    float scale = 1;
    if (config_flag(reader, (ConfigSetting){family->scale_key, true}))
        scale /= sqrtf(divisor > 0 ? (float)divisor : (float)heads.size);
    return config_flag(reader, (ConfigSetting){family->scale_by_layer_key, false}) ? scale / (float)(index + 1) : scale;
}

static void read_attention(ConfigReader *reader, LayerConfig *layer, int index, Heads heads) {
    const Family *family = reader->family;
    AttentionConfig *attention = &layer->attention;
    attention->keys_are_values = config_flag(reader, family->full_layers.keys_are_values) && layer->type == LAYER_FULL;
    attention->heads = read_layer_heads(reader, layer, index, heads);
    check_heads(reader, attention->heads);
    attention->scale = read_scale(reader, attention->heads, index);
    attention->dropout = config_fraction(reader, family->attention_dropout);
    attention->qkv_bias = config_flag(reader, family->qkv_bias);
    attention->output_bias = config_flag(reader, family->output_bias);
}

// Layers of a type share a table of angles, and may share keys and values, so they must have the same heads.
static void read_ropes(ConfigReader *reader, ModelConfig *config) {
    const Heads *known[ATTENTION_TYPES] = {0};
    for (LayerConfig *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        AttentionConfig *attention = &layer->attention;
        if (reader->failed || layer->type == LAYER_LINEAR || attention->rope == NO_ROPE)
            continue;
        LayerType type = reader->family->rope.by_layer_type ? layer->type : LAYER_FULL;
        attention->rope = (int)type;
        if (!known[type])
            config->ropes[type] = rope_config_read(reader, type, attention->heads.size, &config->context);
        else if (memcmp(known[type], &attention->heads, sizeof(Heads)) != 0)
            config_decline(reader, "layers of %s whose heads differ are not implemented", layer_type_name(type));
        known[type] = &attention->heads;
    }
}

static void read_borrowing(ConfigReader *reader, ModelConfig *config) {
    const Family *family = reader->family;
    int first = config->layer_count - config_count(reader, family->borrowing_layers.count, 0, config->layer_count - 1);
    bool doubles = config_flag(reader, family->borrowing_layers.double_mlp);
    for (LayerConfig *layer = config->layers + first; layer < config->layers + config->layer_count; layer++) {
        int lender = first - 1;
        while (lender >= 0 && config->layers[lender].type != layer->type)
            lender--;
        if (lender < 0) {
            config_refuse(reader, "the config's %s leaves no layer of %s with keys of its own",
                          family->borrowing_layers.count.key, layer_type_name(layer->type));
            return;
        }
        config->layers[lender].attention.sharing = KEYS_LENT;
        layer->attention.sharing = KEYS_BORROWED;
        layer->mlp.width *= doubles ? 2 : 1;
    }
}

// The rest

static DeltaNetConfig read_delta_net(ConfigReader *reader) {
    const Family *family = reader->family;
    DeltaHeads heads;
    heads.key = config_count(reader, family->delta_net.key_heads, 1, MAX_HEADS);
    heads.value = config_count(reader, family->delta_net.value_heads, 1, MAX_HEADS);
    heads.key_size = config_size(reader, family->delta_net.key_size, 0);
    heads.value_size = config_size(reader, family->delta_net.value_size, 0);
    int taps = config_size(reader, family->delta_net.taps, 0);
    if (heads.value % heads.key != 0)
        config_refuse(reader, NO_MULTIPLE, family->delta_net.value_heads.key, heads.value,
                      family->delta_net.key_heads.key, heads.key);
    if (heads.key_size > MAX_DELTA_HEAD_SIZE || heads.value_size > MAX_DELTA_HEAD_SIZE || taps > MAX_CONVOLUTION_TAPS)
        config_decline(reader,
                       "linear attention is implemented for heads of up to %d and convolutions of up to %d taps",
                       MAX_DELTA_HEAD_SIZE, MAX_CONVOLUTION_TAPS);
    return (DeltaNetConfig){heads, taps};
}

void layer_config_read(ConfigReader *reader, ModelConfig *config) {
    const Family *family = reader->family;
    config->layer_count = config_count(reader, family->layers, 1, MODEL_MAX_LAYERS);
    Heads heads = read_heads(reader, config->width);
    MlpConfig mlp = {.width = config_size(reader, family->mlp_width, 4 * config->width)};
    mlp.bias = config_flag(reader, family->mlp_bias);
    if (family->anatomy->linear_block)
        config->delta_net = read_delta_net(reader);
    read_rotating_layers(reader, config);
    read_types(reader, config);
    for (int index = 0; index < config->layer_count; index++) {
        LayerConfig *layer = &config->layers[index];
        layer->block = layer->type == LAYER_LINEAR ? family->anatomy->linear_block : family->anatomy->block;
        layer->mlp = mlp;
        if (layer->type != LAYER_LINEAR)
            read_attention(reader, layer, index, heads);
    }
    read_ropes(reader, config);
    read_borrowing(reader, config);
}
