// Fills a device with a model's tensors, a piece at a time, so that no copy of the whole exists on the host.
#pragma once

#include "runtime/device/backend.h"
#include "runtime/model/weights/origin.h"
#include "runtime/model/weights/weights.h"

// Quantized matrices stay in four bits. On the host, other frozen matrices stay in the type that their file has.
bool weights_choose_storage(Layout *layout, const ModelSource *source, const Backend *backend, Error *error);

typedef struct {
    const Tensor *tensor;
    int64_t first, count; // elements
} TensorPiece;

typedef struct {
    const ModelSource *source;
    uint64_t seed; // of fresh values
    int rank;
    bool frozen_is_shared; // with the other ranks, each of which fills its own slices
    // Optional: sees each piece's values before they are rounded to a storage type that is narrower than fp32.
    void (*on_rounding)(void *context, TensorPiece piece, const float *values);
    void *context;
} WeightLoad;

bool weights_load(const Weights *weights, const Layout *layout, Backend *backend, const WeightLoad *load, Error *error);
