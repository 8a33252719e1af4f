// A model's architecture, layer by layer.
#pragma once

#include "runtime/model/families/family.h"

enum { MODEL_MAX_LAYERS = 512, NO_ROPE = -1 };

// The scalings that a factor describes in full. YaRN is one only with its usual ramp.
typedef enum { ROPE_UNSCALED, ROPE_LINEAR, ROPE_YARN, ROPE_OTHER } RopeScalingKind;

typedef struct {
    int size;        // how much of a head it rotates; 0 if the model has no such positions
    float amplitude; // of the cosines and sines
    int long_after;  // an example with more tokens than this has the second frequencies; 0 if none does
    float frequencies[2][MAX_HEAD_SIZE / 2];
    // What those were made from, for formats that store this instead.
    RopeScalingKind kind;
    float theta, factor;
    int original_context;
} RopeConfig;

// Where attention's keys and values come from, and who else reads them.
typedef enum { KEYS_OWN, KEYS_LENT, KEYS_BORROWED } KeySharing;

typedef struct {
    Heads heads;
    int window; // 0 for none
    int rope;   // its place in ModelConfig.ropes, or NO_ROPE
    float scale, dropout;
    bool qkv_bias, output_bias;
    bool keys_are_values; // before either is normalized
    KeySharing sharing;   // among the layers of one type
} AttentionConfig;

typedef struct {
    DeltaHeads heads;
    int taps;
} DeltaNetConfig;

typedef struct {
    int width;
    bool bias;
} MlpConfig;

typedef struct {
    LayerType type;
    const BlockPlan *block;
    AttentionConfig attention; // all zero in a linear layer
    MlpConfig mlp;
} LayerConfig;

typedef struct {
    const Family *family;
    const Wrapper *wrapper; // NULL for a text model on its own
    int vocabulary, context, width;
    int first_position; // the row of the first token in a table of positions, which has `context` rows from there on
    int token_types;
    int padding_token; // its embedding row starts at zero and gets no gradient as an input; or NO_TOKEN
    int classes;       // of the head, if the model is given a classifier's
    int filler_token;  // pad_token_id in any family: a decoder classifies by the last token that is another
    bool tied, parallel, sinusoids;
    ActivationKind activation;
    float norm_epsilon, embedding_dropout, residual_dropout, head_dropout;
    float soft_cap;                    // 0 for none
    float deviation, output_deviation; // of a fresh matrix, and of one that makes a sublayer's output
    RopeConfig ropes[ATTENTION_TYPES];
    DeltaNetConfig delta_net;
    struct {
        int width, vocabulary; // 0 for none
    } layer_inputs;
    int layer_count;
    LayerConfig layers[MODEL_MAX_LAYERS];
} ModelConfig;

// What the names of the text model's modules begin with, the head's aside.
static inline const char *model_prefix(const ModelConfig *config) {
    return config->wrapper ? config->wrapper->prefix : config->family->anatomy->prefix;
}

static inline bool model_is_encoder(const ModelConfig *config) {
    return config->family->anatomy->is_encoder;
}

static inline ClassifierPlan model_classifier(const ModelConfig *config) {
    const ClassifierPlan *own = &config->family->anatomy->classifier;
    return own->output ? *own : (ClassifierPlan){.output = "score"};
}
