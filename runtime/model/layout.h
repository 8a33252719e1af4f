// Every tensor of a model: its name, its shape, its part in the network, and its place in the flat buffers.
#pragma once

#include "runtime/model/config.h"

// Vocabulary rows are padded to this multiple, for the matrix products. The padding stays zero and is never stored.
enum { VOCABULARY_MULTIPLE = 64, TENSOR_NAME_SIZE = 128, MAX_MERGED_MODULES = 3 };
// PEFT puts this before a module's name in an adapter file.
#define ADAPTER_PREFIX "base_model.model."

typedef enum { START_ZEROS, START_ONES, START_NORMAL, START_UNIFORM } StartKind;

typedef struct Tensor Tensor;
struct Tensor {
    char name[TENSOR_NAME_SIZE]; // Transformers' name
    int rows, columns;           // as stored; a vector is one row
    bool is_vector;              // biases and norm weights, which get no weight decay
    bool per_token;              // a row for each token of the vocabulary
    bool is_adapter, trainable;
    bool is_wrapped;               // the weight or bias of a module that has an adapter
    bool follows;                  // lies directly after the tensor before it, so that one product covers both
    const Tensor *lora_a, *lora_b; // of a matrix that has an adapter
    StartKind start;
    float start_scale; // the deviation, or the bound
    int stage;         // 0 for the embeddings, then one for each layer, then one for the head
    int64_t offset;    // in elements, in the trainable or the frozen buffer
};

typedef struct {
    const Tensor *weight, *bias;
} NormLayer;

// One product, which may merge several modules (query, key and value; gate and up).
typedef struct {
    const Tensor *weight, *bias; // the first module's; the others follow
    int inputs, outputs;
    int module_count;
    struct {
        const Tensor *weight;
        int first_output, outputs;
    } modules[MAX_MERGED_MODULES];
} Linear;

typedef struct {
    NormLayer attention_norm, mlp_norm, query_norm, key_norm;
    Linear qkv, attention_output, mlp_input, mlp_output;
} Layer;

// A run of the trainable buffer that is reduced in one collective. Each rank owns an equal slice of it.
typedef struct {
    int64_t offset, count;
    int64_t decayed; // matrices come first, and take this many elements
    int first_stage; // its gradients are complete once backward has passed this stage
} Bucket;

typedef struct {
    ModelConfig config; // `tied` is false if modules_to_save parts the head from the embedding
    bool input_major;   // matrices are [inputs, outputs], as GPT-2's are
    bool has_lora;
    int lora_rank;
    float lora_scale, lora_dropout;

    Tensor *tensors;
    int tensor_count;
    const Tensor *embedding, *position_embedding, *head; // a tied head is the embedding
    Layer *layers;
    NormLayer final_norm;

    // Set by layout_place.
    Bucket *buckets; // in the order that backward completes them
    int bucket_count;
    int64_t trainable_count, frozen_count; // buffer sizes, padding included
} Layout;

// `lora` is NULL to train every weight. Free the layout on failure too.
bool layout_build(const ModelConfig *config, const cJSON *lora, Layout *layout, Error *error);
// Gives each tensor its offset. Only padding depends on `world`.
bool layout_place(Layout *layout, int world, Error *error);
void layout_free(Layout *layout);

// What Transformers puts before the name of every tensor but the head.
const char *layout_prefix(const ModelConfig *config);
// The name under which a tensor is saved: PEFT's with LoRA, else Transformers'.
void layout_saved_name(const Layout *layout, const Tensor *tensor, char *name, size_t size);

static inline int64_t tensor_elements(const Tensor *tensor) {
    return (int64_t)tensor->rows * tensor->columns;
}
