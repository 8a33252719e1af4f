// A family of models, as data: what its modules are called, and what its config.json may set.
#pragma once

#include "runtime/device/backend.h"

enum { MAX_MERGED_MODULES = 3, MAX_SUBLAYERS = 4, MAX_DEFAULT_TARGETS = 4, MAX_ALIASES = 4 };

// Lists in this file end at their first empty entry.

// The modules that one product covers: one for each of its parts (query, key, value; gate, up), or one for all.
typedef const char *ModuleNames[MAX_MERGED_MODULES];

typedef enum { SUBLAYER_ATTENTION, SUBLAYER_MLP } SublayerKind;

// A sublayer reads the residual stream through its norm, and adds its output to the stream.
typedef struct {
    SublayerKind kind;
    const char *norm;
    ModuleNames input, output;
} SublayerPlan;

// Each kind at most once, since a kind has one set of dropout sites in a layer.
typedef struct {
    SublayerPlan sublayers[MAX_SUBLAYERS];
} BlockPlan;

// How the network is put together, under Transformers' names. Families may share one.
typedef struct {
    const char *prefix; // of every module but the head
    const char *embedding;
    const char *position_embedding; // NULL for rotary positions
    const char *layers;
    const BlockPlan *block;
    const char *final_norm;
    NormKind norm;
    bool gated;           // the MLP
    bool input_major;     // matrices are stored as [inputs, outputs]
    bool shrinks_outputs; // a fresh sublayer's output matrix is divided by the root of twice the number of layers
    const char *lora_targets[MAX_DEFAULT_TARGETS]; // PEFT's default
} Anatomy;

// A member of config.json, with Transformers' default. Without a key, the default always holds.
typedef struct {
    const char *key;
    double fallback;
} ConfigSetting;

typedef struct {
    const char *type, *architecture;
    const Anatomy *anatomy;
    const char *query_norm, *key_norm; // modules that normalize each head; NULL for none

    ConfigSetting vocabulary, context, width, layers, query_heads;
    ConfigSetting key_value_heads; // 0: as many as query heads
    ConfigSetting head_size;       // 0: the width over the query heads
    ConfigSetting mlp_width;       // 0: four times the width
    ConfigSetting norm_epsilon, tied, qkv_bias, output_bias, mlp_bias;
    ConfigSetting embedding_dropout, attention_dropout, residual_dropout;
    ConfigSetting uses_window, window;
    ConfigSetting first_window_layer; // with a key, `layer_types` may choose the layers too
    struct {
        const char *key, *fallback;
    } activation;
    const char *padding_key;        // names a token whose embedding row does not train
    const char *scale_key;          // can turn off the scaling of attention's scores
    const char *scale_by_layer_key; // can divide them by the layer's number as well

    // Transformers' attribute_map: a config that has the alias uses it in place of the key.
    struct {
        const char *key, *alias;
    } aliases[MAX_ALIASES];
} Family;
