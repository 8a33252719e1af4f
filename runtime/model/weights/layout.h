// Every tensor of a model: its name, its shape, its stage, its storage type and its place in the flat buffers.
#pragma once

#include "runtime/common/base/arithmetic.h"
#include "runtime/model/families/model_config.h"

// Vocabulary rows are padded to this multiple, for the matrix products. The padding stays zero and is never stored.
enum { VOCABULARY_MULTIPLE = 64, TENSOR_NAME_SIZE = 128 };

typedef enum {
    START_ZEROS,
    START_ONES,
    START_NORMAL,
    START_UNIFORM,
    START_LOG_RATE, // the logarithm of a uniform value from 0.01 to 16
} StartKind;

typedef struct Tensor Tensor;
struct Tensor {
    char name[TENSOR_NAME_SIZE]; // as a module of Transformers has it; names.h has those in files
    int rows, columns;           // as stored; a vector is one row
    int dimensions;              // as stored: [columns], [rows, columns] or [rows, 1, columns]
    bool decays;
    bool is_constant; // no parameter: it never gets a gradient, though it may lie and be saved among those that do
    bool per_token;   // a row for each token of the vocabulary
    bool is_adapter, trainable;
    bool is_wrapped;               // the weight or bias of a module that has an adapter
    bool follows;                  // lies directly after the tensor before it, so that one product covers both
    const Tensor *lora_a, *lora_b; // of a matrix that has an adapter
    StartKind start;
    float start_scale; // the deviation, or the bound
    int stage;         // 0 for the embeddings, then one for each layer, then one for the final norm and the head

    // Set by layout_place.
    DType storage;
    int64_t byte_offset; // in the trainable or the frozen buffer
    int64_t offset;      // of a trainable tensor, in elements: its place among the gradients too
};

// A run of the trainable buffer that is reduced in one collective. Each rank owns an equal slice of it.
typedef struct {
    int64_t offset, count;
    int64_t decayed; // the tensors that decay come first, and take this many elements
    int first_stage; // its gradients are complete once backward has passed this stage
} Bucket;

typedef struct {
    ModelConfig config; // `tied` is false if modules_to_save parts the head from the embedding
    bool input_major;   // matrices are [inputs, outputs]
    bool has_lora;
    int lora_rank;
    float lora_scale, lora_dropout;

    Tensor *tensors; // in the order of their stages
    int tensor_count;
    const Tensor *embedding, *position_embedding, *layer_embedding, *head; // a tied head is the embedding

    // Set by layout_place. Sizes include padding.
    Bucket *buckets; // in the order that backward completes them
    int bucket_count;
    int64_t trainable_count, trainable_bytes, frozen_bytes;
} Layout;

// Gives each tensor its storage type and its place, for a device that computes in `dtype`. Only padding depends on
// `world`.
bool layout_place(Layout *layout, DType dtype, int world, Error *error);
void layout_free(Layout *layout);

static inline int64_t tensor_elements(const Tensor *tensor) {
    return (int64_t)tensor->rows * tensor->columns;
}

// On the device.
static inline int tensor_padded_rows(const Tensor *tensor) {
    return tensor->per_token ? (int)round_up(tensor->rows, VOCABULARY_MULTIPLE) : tensor->rows;
}
