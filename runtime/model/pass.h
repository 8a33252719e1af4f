// One micro-batch going through a model: what the pieces of the forward and backward passes share.
#pragma once

#include "runtime/model/activations.h"
#include "runtime/model/batch.h"

// Stages are the layout's. `call` may be NULL.
typedef struct {
    void (*call)(void *context, int stage);
    void *context;
} StageHook;

typedef struct {
    const Model *model;
    const Activations *activations;
    const float *rope_angles; // device memory; NULL for a model with learned positions
    Batch batch;
    StageHook before_weights;  // the pass is about to read the stage's weights for the first time
    StageHook after_gradients; // it has added all that it will to the gradients of this stage and of later ones
} Pass;

// Dropout's places within a layer. Their numbers are part of the checkpoint format.
typedef enum {
    SITE_EMBEDDING,
    SITE_ATTENTION,
    SITE_ATTENTION_OUTPUT,
    SITE_MLP_OUTPUT,
    SITE_LORA_QKV, // adapters take one site for each merged module
    SITE_LORA_ATTENTION_OUTPUT = SITE_LORA_QKV + MAX_MERGED_MODULES,
    SITE_LORA_MLP_INPUT = SITE_LORA_ATTENTION_OUTPUT + MAX_MERGED_MODULES,
    SITE_LORA_MLP_OUTPUT = SITE_LORA_MLP_INPUT + MAX_MERGED_MODULES,
    SITES_PER_LAYER = 32
} DropoutSite;

static inline Dropout pass_dropout(const Pass *pass, float probability, int layer, int site) {
    const uint64_t *keys = pass->batch.dropout_keys;
    return (Dropout){keys ? probability : 0, (uint32_t)(layer * SITES_PER_LAYER + site), keys};
}

// Runs an operation that takes a descriptor: RUN(pass, norm, Norm, .rows = 1, ...).
#define RUN(pass, operation, Descriptor, ...)                                                                          \
    (pass)->model->backend->ops->operation((pass)->model->backend, &(Descriptor){__VA_ARGS__})
