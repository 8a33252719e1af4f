// A model's weights and gradients on a device.
#pragma once

#include "runtime/model/layout.h"

// Whoever trains the model allocates the buffers.
typedef struct {
    Backend *backend;
    const Layout *layout;
    void *trainable, *frozen; // in the compute type
    float *grads;             // laid out like `trainable`
} Model;

static inline void *model_advance(const Model *model, const void *elements, int64_t count) {
    return (char *)elements + count * dtype_size(model->backend->dtype);
}

// NULL for a NULL tensor.
static inline void *model_values(const Model *model, const Tensor *tensor) {
    return tensor ? model_advance(model, tensor->trainable ? model->trainable : model->frozen, tensor->offset) : NULL;
}

// NULL for a NULL or frozen tensor.
static inline float *model_grads(const Model *model, const Tensor *tensor) {
    return tensor && tensor->trainable ? model->grads + tensor->offset : NULL;
}
