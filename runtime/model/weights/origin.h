// The value that each tensor has before training: from the adapter, from the model's files, or fresh.
#pragma once

#include "runtime/common/spec/lora_spec.h"
#include "runtime/common/spec/quantization_spec.h"
#include "runtime/model/weights/names.h"

typedef struct {
    const ModelConfig *config;
    const LoraSpec *lora;     // NULL to train every weight
    const TensorSet *weights; // NULL for fresh weights
    const TensorSet *adapter; // NULL for a fresh adapter
    const TensorSet *trained; // optional: a checkpoint's trainable tensors, which come before all else
    // Optional: for the frozen linear matrices that are not stored in four bits. They then have the rounded values.
    const QuantizationSpec *quantization;
    bool fresh_head;    // a classifier's output is seeded, whatever the model and the adapter store
    DType unread_dtype; // what a dry run takes weights to be stored in, if it has not fetched them
    // Added tokens: their embedding and head rows start at the mean of the rows before `first_new_token`.
    int first_new_token, new_tokens;
} ModelSource;

typedef struct {
    const Layout *layout;
    const Tensor *tensor;
    const StoredTensor *stored; // NULL for fresh values
    uint64_t seed;
    Nf4 nf4;                    // has no codes unless the values are those of a 4-bit matrix
    char *packed;               // that matrix in one piece, if it is to stay in four bits
    int64_t new_begin, new_end; // elements of added tokens' rows
    float *mean_row;            // what those rows hold
} Origin;

// Finds the tensor and checks its shape and type. `stored` is NULL where values are fresh.
bool origin_find(const ModelSource *source, const Layout *layout, const Tensor *tensor, const StoredTensor **stored,
                 Error *error);
// Each gives NULL if the source has no such files, or if they lack the tensor.
const StoredTensor *origin_find_in_base(const ModelSource *source, const Layout *layout, const Tensor *tensor);
const StoredTensor *origin_find_in_adapter(const ModelSource *source, const Layout *layout, const Tensor *tensor);
// The stored token embedding, or NULL.
const StoredTensor *origin_find_embedding(const ModelConfig *config, const TensorSet *weights);

// The smallest storage that holds the tensor's values, whatever becomes of them. `stored` is what origin_find gave.
Storage origin_storage(const ModelSource *source, const Tensor *tensor, const StoredTensor *stored);

// Close on failure too.
bool origin_open(const ModelSource *source, const Layout *layout, const Tensor *tensor, uint64_t seed, Origin *origin,
                 Error *error);
void origin_read(const Origin *origin, int64_t first, int64_t count, float *out);
void origin_close(Origin *origin);
