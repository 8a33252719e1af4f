// Every tensor of a model: its name, its shape, its stage, its storage type and its place in the flat buffers.
#pragma once

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/storage.h"
#include "runtime/model/families/model_config.h"

// Vocabulary rows are padded to this multiple, for the matrix products. The padding stays zero and is never stored.
enum { VOCABULARY_MULTIPLE = 64, TENSOR_NAME_SIZE = 128 };

typedef enum {
    START_ZEROS,
    START_ONES,
    START_NORMAL,
    START_UNIFORM,
    START_LOG_RATE,  // the logarithm of a uniform value from 0.01 to 16
    START_SINUSOIDS, // of the row's number: a sine and a cosine for each wavelength
} StartKind;

typedef struct Tensor Tensor;
struct Tensor {
    char name[TENSOR_NAME_SIZE]; // as a module of Transformers has it; names.h has those in files
    int rows, columns;           // as stored; a vector is one row
    int dimensions;              // as stored: [columns], [rows, columns] or [rows, 1, columns]
    bool decays;
    bool is_constant; // no parameter: it never gets a gradient, though it may lie and be saved among those that do
    bool per_token;   // a row for each token of the vocabulary
    bool per_class;   // of a classifier's output
    bool is_optional; // fresh if the model's files lack it, unless their head is kept
    bool is_linear;   // the matrix of a linear layer in the body
    bool is_adapter, trainable;
    bool is_wrapped;               // the weight or bias of a module that has an adapter
    bool follows;                  // lies directly after the tensor before it, so that one product covers both
    const Tensor *lora_a, *lora_b; // of a matrix that has an adapter
    StartKind start;
    float start_scale; // the deviation, or the bound
    int stage;         // 0 for the embeddings, then one for each layer, then one for the final norm and the head

    Storage storage;     // set by weights_choose_storage
    int64_t byte_offset; // in the trainable or the frozen buffer; set by layout_place
};

// Part of a buffer. Each rank owns an equal slice of it, which lies at `in_shard` in that rank's shard.
typedef struct {
    int64_t offset, count, in_shard;
} Stretch;

// What one collective reduces.
typedef struct {
    Stretch elements; // of the trainable buffer, and of the gradients
    int64_t decayed;  // the tensors that decay come first, and take this many elements
    int first_stage;  // its gradients are complete once backward has passed this stage
} Bucket;

typedef struct {
    Stretch frozen; // in bytes
    Bucket *bucket; // NULL if none of its tensors trains
    int window;
} Stage;

// With full sharding no rank has the whole model. Its buffers are then only some windows, each the size of the largest
// stage that is gathered into it, and a bucket is one stage.
enum { MAX_WINDOWS = 3 };
typedef struct {
    int world;
    int windows; // 0 without full sharding; else 1, or MAX_WINDOWS to gather ahead
} Division;

typedef struct {
    ModelConfig config; // `tied` is false if modules_to_save parts the head from the embedding
    bool input_major;   // matrices are [inputs, outputs]
    bool classifies;    // the head has an output for each class, not for each token
    bool has_dropout;
    bool needs_every_token; // some layer cannot do with shared prefixes
    bool has_lora;
    int lora_rank;
    float lora_scale, lora_dropout;

    Tensor *tensors; // in the order of their stages
    int tensor_count;
    const Tensor *embedding, *position_embedding, *type_embedding, *layer_embedding;
    const Tensor *head;      // a tied head is the embedding
    const Tensor *head_bias; // NULL for none

    // Set by weights_choose_storage.
    DType dtype;            // of computing, and of every trainable tensor
    int64_t expanded_bytes; // that a product with a packed matrix may need; see Matmul

    // Set by layout_place. Sizes include padding.
    Division division;
    Stage *stages;
    Bucket *buckets; // in the order that backward completes them
    int bucket_count;
    int lowest_trained_stage;                // backward need go no further
    int64_t trainable_count, frozen_bytes;   // of the buffers that passes read
    int64_t shard_count, frozen_shard_bytes; // of one rank's slices
} Layout;

// For a model that is only evaluated.
void layout_freeze(Layout *layout);
// Gives each tensor its place, once it has its storage. It may be called again with another division.
bool layout_place(Layout *layout, Division division, Error *error);
void layout_free(Layout *layout);

Stretch layout_slice(const Layout *layout, Stretch whole, int rank);
// The bytes of a tensor that the rank owns, of which there may be none. Their `offset` is from the tensor's start.
Stretch layout_owned_bytes(const Layout *layout, const Tensor *tensor, int rank);

// The row of a table that starts at zero and gets no gradient as an input, or NO_TOKEN.
static inline int layout_padding_row(const Layout *layout, const Tensor *table) {
    bool is_padded = table == layout->position_embedding
                         ? layout->config.first_position > 0
                         : table == layout->embedding || table == layout->layer_embedding;
    return is_padded ? layout->config.padding_token : NO_TOKEN;
}

static inline int layout_stage_count(const Layout *layout) {
    return layout->config.layer_count + 2;
}

static inline bool layout_is_sharded(const Layout *layout) {
    return layout->division.windows > 0;
}

static inline int64_t tensor_elements(const Tensor *tensor) {
    return (int64_t)tensor->rows * tensor->columns;
}

// Without padding.
static inline int64_t tensor_bytes(const Tensor *tensor) {
    return storage_bytes(tensor->storage, tensor_elements(tensor));
}

// On the device.
static inline int tensor_padded_rows(const Tensor *tensor) {
    return tensor->per_token ? (int)round_up(tensor->rows, VOCABULARY_MULTIPLE) : tensor->rows;
}
