// A model's architecture, read from a Transformers config.json of version 4 or 5.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/device/backend.h"

typedef enum { FAMILY_GPT2, FAMILY_LLAMA, FAMILY_MISTRAL, FAMILY_QWEN2, FAMILY_QWEN3 } ModelFamily;

enum { MODEL_MAX_LAYERS = 512 };

typedef struct {
    double theta;
    double factor; // 1 without scaling
    bool llama3;   // scale by wavelength; otherwise every frequency is divided by `factor`
    double low_frequency_factor, high_frequency_factor, original_context;
} RopeConfig;

typedef struct {
    ModelFamily family;
    int vocabulary, context, width, mlp_width, layers;
    Heads heads;
    ActivationKind activation;
    float norm_epsilon, initializer_range;
    bool tied, qkv_bias, output_bias, mlp_bias;
    bool scale_attention, scale_attention_by_layer;
    int windows[MODEL_MAX_LAYERS]; // each layer's sliding window, or 0
    int padding_token;             // its embedding row starts at zero and gets no gradient as an input; -1 for none
    float embedding_dropout, attention_dropout, residual_dropout;
    RopeConfig rope;
} ModelConfig;

// A setting that is malformed or not implemented is ERROR_BAD_MODEL, by name.
bool model_config_parse(const cJSON *json, ModelConfig *config, Error *error);
// Adds what an exported config.json needs for Transformers 4 and 5 to build the same model from fp32 weights.
bool model_config_complete(cJSON *json, const ModelConfig *config, Error *error);
