// The value that each tensor has before training: from the adapter, from the model's files, or fresh.
#pragma once

#include "runtime/model/inspect.h"
#include "runtime/model/layout.h"

#define ADAPTER_HEAD_TENSOR ADAPTER_PREFIX MODEL_HEAD_MODULE ".weight"

typedef struct {
    const Layout *layout;
    const Tensor *tensor;
    const StoredTensor *stored; // NULL for fresh values
    uint64_t key;
    int64_t new_begin, new_end; // elements of added tokens' rows
    float *mean_row;            // what those rows hold
} Origin;

// Finds the tensor and checks its shape and type. `stored` is NULL where values are fresh.
bool origin_find(const ModelSource *source, const Layout *layout, const Tensor *tensor, const StoredTensor **stored,
                 Error *error);
// Each gives NULL if the source has no such files, or if they lack the tensor.
const StoredTensor *origin_find_in_base(const ModelSource *source, const Layout *layout, const Tensor *tensor);
const StoredTensor *origin_find_in_adapter(const ModelSource *source, const Layout *layout, const Tensor *tensor);
// Looks a base model's tensor up with and without Transformers' prefix.
const StoredTensor *origin_find_named(const TensorSet *weights, const ModelConfig *config, const char *name);

// Fresh values depend on the seed, the tensor's name and the element's index alone.
bool origin_open(const ModelSource *source, const Layout *layout, const Tensor *tensor, uint64_t seed, Origin *origin,
                 Error *error);
void origin_read(const Origin *origin, int64_t first, int64_t count, float *out);
void origin_close(Origin *origin);
