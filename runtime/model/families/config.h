// A model's architecture, layer by layer: a Transformers config.json of version 4 or 5, read as its family says.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/model/families/family.h"

enum { MODEL_MAX_LAYERS = 512 };

typedef struct {
    int size; // of the heads that it rotates; 0 for a model with learned positions
    double theta;
    double factor; // 1 without scaling
    bool llama3;   // scale by wavelength; otherwise every frequency is divided by `factor`
    double low_frequency_factor, high_frequency_factor, original_context;
} RopeConfig;

typedef struct {
    Heads heads;
    int window; // 0 for none
    float scale, dropout;
    bool qkv_bias, output_bias;
} AttentionConfig;

typedef struct {
    int width;
    ActivationKind activation;
    bool gated, bias;
} MlpConfig;

typedef struct {
    const BlockPlan *block;
    AttentionConfig attention;
    MlpConfig mlp;
} LayerConfig;

typedef struct {
    const Family *family;
    int vocabulary, context, width;
    int padding_token; // its embedding row starts at zero and gets no gradient as an input; -1 for none
    bool tied;
    float norm_epsilon, embedding_dropout, residual_dropout;
    float deviation, output_deviation; // of a fresh matrix, and of one that makes a sublayer's output
    RopeConfig rope;
    int layer_count;
    LayerConfig layers[MODEL_MAX_LAYERS];
} ModelConfig;

// A setting that is malformed or not implemented is ERROR_BAD_MODEL, by name.
bool model_config_parse(const cJSON *json, ModelConfig *config, Error *error);
// Whether the config is sound, and that member is none of its settings.
bool model_config_ignores(const cJSON *json, const char *key);
