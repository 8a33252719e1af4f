#include "runtime/export/gguf_settings.h"

#include <math.h>

#include "runtime/model/families/rope_config.h"

// NULL if there is none.
static const LayerConfig *first_layer(const ModelConfig *config, LayerType type) {
    for (const LayerConfig *layer = config->layers; layer < config->layers + config->layer_count; layer++)
        if (layer->type == type)
            return layer;
    return NULL;
}

// The one that keys without a suffix are about.
static const LayerConfig *main_layer(const ModelConfig *config) {
    const LayerConfig *full = first_layer(config, LAYER_FULL);
    return full ? full : first_layer(config, LAYER_SLIDING);
}

// What llama.cpp has no key for

// Its GELU is a table of halves, which is too coarse to tell the exact function from the one by tanh.
static bool check_activation(const ModelConfig *config, Error *error) {
    const Family *family = config->family;
    ActivationKind own = config->activation == ACTIVATION_GELU ? ACTIVATION_GELU_TANH : config->activation;
    return own == family->gguf.activation ||
           gguf_refuse(error, "llama.cpp runs %s only with the %s \"%s\"", family->type, family->activation.key,
                       family->activation.fallback);
}

static bool check_biases(const Family *family, const LayerConfig *layer, Error *error) {
    const struct {
        ConfigSetting setting;
        bool value;
    } biases[] = {{family->qkv_bias, layer->attention.qkv_bias},
                  {family->output_bias, layer->attention.output_bias},
                  {family->mlp_bias, layer->mlp.bias}};
    for (size_t i = 0; !family->gguf.takes_any_bias && i < COUNT_OF(biases); i++)
        if (biases[i].value != (biases[i].setting.fallback != 0))
            return gguf_refuse(error, "llama.cpp does not run %s with an %s of %s", family->type, biases[i].setting.key,
                               biases[i].value ? "true" : "false");
    return true;
}

static bool check_heads(const ModelConfig *config, Heads heads, Error *error) {
    const Family *family = config->family;
    DeltaHeads delta = config->delta_net.heads;
    if (family->gguf.heads_fill_width && heads.query * heads.size != config->width)
        return gguf_refuse(error, "llama.cpp runs %s only where %s times %s is %s", family->type, family->head_size.key,
                           family->query_heads.key, family->width.key);
    return delta.key_size == delta.value_size ||
           gguf_refuse(error, "llama.cpp runs %s only where %s equals %s", family->type, family->delta_net.key_size.key,
                       family->delta_net.value_size.key);
}

static bool check_gap(const ModelConfig *config, Error *error) {
    const Family *family = config->family;
    for (int layer = 0, gap = family->gguf.rope.gap; gap && layer < config->layer_count; layer++)
        if ((config->layers[layer].attention.rope == NO_ROPE) != ((layer + 1) % gap == 0))
            return gguf_refuse(error, "llama.cpp runs %s only with a %s of %d", family->type, family->rope.gap.key,
                               gap);
    return true;
}

// Layers

static bool put_period(GgufKeys *keys, const ModelConfig *config, Error *error) {
    const LayerConfig *full = first_layer(config, LAYER_FULL);
    int period = (full ? (int)(full - config->layers) : config->layer_count) + 1;
    for (int layer = 0; layer < config->layer_count; layer++)
        if ((config->layers[layer].type == LAYER_FULL) != ((layer + 1) % period == 0))
            return gguf_refuse(error, "llama.cpp runs %s only where every so many of its layer_types are %s",
                               config->family->type, layer_type_name(LAYER_FULL));
    bool is_hybrid = config->family->anatomy->linear_block;
    gguf_put_count(keys, is_hybrid ? "full_attention_interval" : "attention.sliding_window_pattern", period);
    return true;
}

// llama.cpp takes the last two layers that have keys of their own for a sliding one and a full one.
static bool put_borrowing(GgufKeys *keys, const ModelConfig *config, Error *error) {
    int own = config->layer_count;
    while (config->layers[own - 1].attention.sharing == KEYS_BORROWED)
        own--;
    for (const LayerConfig *layer = config->layers; layer < config->layers + own; layer++)
        if (layer->attention.sharing == KEYS_LENT &&
            layer - config->layers != own - (layer->type == LAYER_SLIDING ? 2 : 1))
            return gguf_refuse(error, "llama.cpp needs a sliding layer and then a full one just before the %s",
                               config->family->borrowing_layers.count.key);
    gguf_put_count(keys, "attention.shared_kv_layers", config->layer_count - own);
    return true;
}

static bool put_listed_layers(GgufKeys *keys, const ModelConfig *config, Error *error) {
    size_t count = (size_t)config->layer_count;
    bool slides[MODEL_MAX_LAYERS];
    for (size_t layer = 0; layer < count; layer++)
        slides[layer] = config->layers[layer].type == LAYER_SLIDING;
    gguf_put_array(keys, "attention.sliding_window_pattern", KEY_BOOL, count, slides);
    const LayerConfig *sliding = first_layer(config, LAYER_SLIDING);
    if (!sliding)
        return gguf_refuse(error, "llama.cpp runs %s only with some sliding layers", config->family->type);
    gguf_put_count(keys, "attention.key_length_swa", sliding->attention.heads.size);
    gguf_put_count(keys, "attention.value_length_swa", sliding->attention.heads.size);
    gguf_put_count(keys, "rope.dimension_count_swa", config->ropes[LAYER_SLIDING].size);
    gguf_put_count(keys, "embedding_length_per_layer_input", config->layer_inputs.width);
    return put_borrowing(keys, config, error);
}

// A window that llama.cpp ignores makes no difference to a text that fits in it.
static bool put_layer_types(GgufKeys *keys, const GgufSubject *subject, Error *error) {
    const ModelConfig *config = subject->config;
    const GgufFacts *facts = &config->family->gguf;
    const LayerConfig *sliding = first_layer(config, LAYER_SLIDING);
    int window = sliding ? sliding->attention.window : 0;
    bool shortens = facts->layer_types == GGUF_TYPES_IGNORED && window && window < config->context;
    gguf_put_count(keys, "context_length", shortens ? window : config->context);
    if (shortens)
        gguf_warn(subject,
                  "llama.cpp ignores this model's sliding window, so model.gguf gives its context as that "
                  "window's %d tokens",
                  window);
    if (window)
        gguf_put_count(keys, "attention.sliding_window", facts->layer_types == GGUF_TYPES_IGNORED ? 0 : window);
    return facts->layer_types == GGUF_TYPES_IGNORED ||
           (facts->layer_types == GGUF_TYPES_LISTED ? put_listed_layers : put_period)(keys, config, error);
}

// One number, or a list if the layers differ.
static void put_by_layer(GgufKeys *keys, const char *key, const int32_t *values, int count) {
    int same = 1;
    while (same < count && values[same] == values[0])
        same++;
    if (same == count)
        gguf_put_count(keys, key, values[0]);
    else
        gguf_put_array(keys, key, KEY_I32, (size_t)count, values);
}

static void put_sizes(GgufKeys *keys, const ModelConfig *config, Heads heads) {
    int32_t mlp_widths[MODEL_MAX_LAYERS] = {0}, key_value_heads[MODEL_MAX_LAYERS] = {0};
    for (int index = 0; index < config->layer_count; index++) {
        const LayerConfig *layer = &config->layers[index];
        mlp_widths[index] = layer->mlp.width;
        key_value_heads[index] = (layer->type == LAYER_LINEAR ? heads : layer->attention.heads).key_value;
    }
    gguf_put_count(keys, "vocab_size", config->vocabulary);
    gguf_put_count(keys, "embedding_length", config->width);
    gguf_put_count(keys, "block_count", config->layer_count);
    put_by_layer(keys, "feed_forward_length", mlp_widths, config->layer_count);
    gguf_put_count(keys, "attention.head_count", heads.query);
    put_by_layer(keys, "attention.head_count_kv", key_value_heads, config->layer_count);
    gguf_put_count(keys, "attention.key_length", heads.size);
    gguf_put_count(keys, "attention.value_length", heads.size);
}

static void put_delta_net(GgufKeys *keys, DeltaNetConfig net) {
    gguf_put_count(keys, "ssm.conv_kernel", net.taps);
    gguf_put_count(keys, "ssm.state_size", net.heads.key_size);
    gguf_put_count(keys, "ssm.group_count", net.heads.key);
    gguf_put_count(keys, "ssm.time_step_rank", net.heads.value);
    gguf_put_count(keys, "ssm.inner_size", net.heads.value * net.heads.value_size);
}

// Rotary positions

bool gguf_needs_divisors(const ModelConfig *config) {
    return config->ropes[LAYER_FULL].kind == ROPE_OTHER;
}

// How many pairs turn with each axis, in the published models' proportions. Text has one position on all three.
static void put_axes(GgufKeys *keys, bool interleaved, int pairs) {
    int32_t sections[4] = {0, interleaved ? (pairs + 1) / 3 : pairs * 3 / 8, interleaved ? pairs / 3 : pairs * 3 / 8};
    sections[0] = pairs - sections[1] - sections[2];
    gguf_put_array(keys, "rope.dimension_sections", KEY_I32, COUNT_OF(sections), sections);
}

static bool put_scaling(GgufKeys *keys, const GgufSubject *subject, const RopeConfig *rope, Error *error) {
    const Family *family = subject->config->family;
    bool is_possible =
        rope->long_after ? family->gguf.rope.takes_two_sets : rope->kind != ROPE_OTHER || family->gguf.rope.divisors;
    float amplitude = rope->amplitude / (rope->kind == ROPE_YARN ? (float)rope_yarn_amplitude(rope->factor, 1) : 1);
    bool amplifies = fabsf(amplitude - 1) > 1e-6F;
    if (!is_possible || (amplifies && subject->config->ropes[LAYER_SLIDING].size))
        return gguf_refuse(error,
                           "llama.cpp lacks this scaling of rotary positions for %s; it has linear, and yarn with its "
                           "default settings",
                           family->type);
    if (amplifies)
        gguf_put_number(keys, "rope.scaling.attn_factor", amplitude);
    if (rope->kind == ROPE_LINEAR || rope->kind == ROPE_YARN) {
        gguf_put_text(keys, "rope.scaling.type", rope->kind == ROPE_YARN ? "yarn" : "linear");
        gguf_put_number(keys, "rope.scaling.factor", rope->factor);
    }
    gguf_put_count(keys, "rope.scaling.original_context_length", rope->original_context);
    if (rope->long_after) {
        gguf_put_text(keys, "rope.scaling.type", "longrope");
        gguf_warn(subject,
                  "llama.cpp chooses LongRoPE's factors by the size of its context, not of the text: give it a context "
                  "of %d tokens for texts that fit in that",
                  rope->long_after);
    }
    return true;
}

static bool put_ropes(GgufKeys *keys, const GgufSubject *subject, Error *error) {
    const Family *family = subject->config->family;
    const RopeConfig *full = &subject->config->ropes[LAYER_FULL], *sliding = &subject->config->ropes[LAYER_SLIDING];
    if (sliding->kind != ROPE_UNSCALED)
        return gguf_refuse(error, "llama.cpp does not scale the rotary positions of sliding layers");
    if (sliding->size)
        gguf_put_number(keys, "rope.freq_base_swa", sliding->theta);
    if (!full->size)
        return true;
    gguf_put_count(keys, "rope.dimension_count", full->size);
    gguf_put_number(keys, "rope.freq_base", full->theta);
    if (family->gguf.rope.axes != GGUF_ONE_AXIS)
        put_axes(keys, family->gguf.rope.axes == GGUF_AXES_INTERLEAVED, full->size / 2);
    return full->kind == ROPE_UNSCALED || put_scaling(keys, subject, full, error);
}

bool gguf_put_settings(GgufKeys *keys, const GgufSubject *subject, Error *error) {
    const ModelConfig *config = subject->config;
    const Family *family = config->family;
    const LayerConfig *layer = main_layer(config);
    if (!layer)
        return gguf_refuse(error, "llama.cpp runs %s only with a layer of %s", family->type,
                           layer_type_name(LAYER_FULL));
    keys->scope = family->gguf.architecture;
    put_sizes(keys, config, layer->attention.heads);
    gguf_put_number(
        keys, family->anatomy->norm == NORM_RMS ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon",
        config->norm_epsilon);
    if (family->parallel.key)
        gguf_put_flag(keys, "use_parallel_residual", config->parallel);
    if (family->soft_cap_key)
        gguf_put_number(keys, "final_logit_softcapping", config->soft_cap);
    if (family->anatomy->linear_block)
        put_delta_net(keys, config->delta_net);
    return check_activation(config, error) && check_biases(family, layer, error) &&
           check_heads(config, layer->attention.heads, error) && check_gap(config, error) &&
           put_layer_types(keys, subject, error) && put_ropes(keys, subject, error);
}
