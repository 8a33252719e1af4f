// One micro-batch going through a model: what the pieces of the forward and backward passes share.
#pragma once

#include "runtime/model/layers/activations.h"
#include "runtime/model/layers/batch.h"
#include "runtime/model/weights/weights.h"

typedef struct {
    Backend *backend;
    const Layout *layout;
    const Weights *weights;
    const Activations *activations;
    const float *rope_angles; // device memory; NULL for a model with learned positions
    MicroBatch batch;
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

static inline Dropout dropout_at(float probability, int layer, DropoutSite site) {
    return (Dropout){.probability = probability, .site = (uint32_t)(layer * SITES_PER_LAYER + site)};
}

// Completes a dropout with the batch's keys. A batch without keys turns it off.
static inline Dropout pass_dropout(const Pass *pass, Dropout dropout) {
    const uint64_t *keys = pass->batch.dropout_keys;
    return (Dropout){keys ? dropout.probability : 0, dropout.site, keys};
}

static inline void *pass_buffer(const Pass *pass, BufferId id) {
    return pass->activations->buffers[id];
}

// In the compute type. NULL for a NULL tensor. The pass must hold the tensor's stage.
static inline const void *pass_values(const Pass *pass, const Tensor *tensor) {
    return weights_values(pass->weights, tensor);
}

// NULL for a NULL or frozen tensor. The pass must hold the tensor's stage.
static inline float *pass_grads(const Pass *pass, const Tensor *tensor) {
    return weights_grads(pass->weights, tensor);
}

static inline void pass_zero(const Pass *pass, void *buffer, int width) {
    pass->backend->ops->zero(pass->backend, buffer,
                             (size_t)pass->batch.tokens * width * dtype_size(pass->backend->dtype));
}

// Runs an operation that takes a descriptor: RUN(pass, norm, Norm, .rows = 1, ...).
#define RUN(pass, operation, Descriptor, ...)                                                                          \
    (pass)->backend->ops->operation((pass)->backend, &(Descriptor){__VA_ARGS__})
