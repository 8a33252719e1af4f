// A model's weights and gradients on a device.
//
// A pass reads a tensor, and adds to its gradient, only between acquiring the tensor's stage and releasing it. It holds
// one stage at a time, and may come back to one: to recompute it, or for a head that is tied to the embedding.
#pragma once

#include "runtime/model/weights/layout.h"

typedef enum {
    ACQUIRE_FORWARD,  // to read, most likely before the next stage
    ACQUIRE_BACKWARD, // to add to gradients too, most likely before the stage below
} AcquireKind;

typedef enum {
    RELEASE_READ,      // the pass may yet add to the stage's gradients
    RELEASE_GRADIENTS, // it has added all that it will, to those of this stage and of every later one
} ReleaseKind;

// Whoever changes or moves the weights between passes. Weights that nobody does need none.
typedef struct {
    void (*acquire)(void *context, int stage, AcquireKind kind);
    void (*release)(void *context, int stage, ReleaseKind kind);
    void *context;
} WeightKeeper;

typedef struct {
    char *trainable, *frozen;
    float *grads; // NULL unless the model trains
    // With full sharding the above are windows, which the keeper fills from these slices of every rank's.
    struct {
        char *trainable, *frozen;
        float *grads;
    } shard;
    WeightKeeper keeper;
} Weights;

static inline void weights_acquire(const Weights *weights, int stage, AcquireKind kind) {
    if (weights->keeper.acquire)
        weights->keeper.acquire(weights->keeper.context, stage, kind);
}

static inline void weights_release(const Weights *weights, int stage, ReleaseKind kind) {
    if (weights->keeper.release)
        weights->keeper.release(weights->keeper.context, stage, kind);
}

// In the tensor's storage type. NULL for a NULL tensor.
static inline void *weights_values(const Weights *weights, const Tensor *tensor) {
    return tensor ? (tensor->trainable ? weights->trainable : weights->frozen) + tensor->byte_offset : NULL;
}

// NULL for a NULL or frozen tensor.
static inline float *weights_grads(const Weights *weights, const Tensor *tensor) {
    return tensor && tensor->trainable ? weights->grads + tensor->byte_offset / dtype_size((DType)tensor->storage)
                                       : NULL;
}
