// The buffers of a forward and backward pass. The same code measures them and lays them out.
// T is the capacity in tokens, C the model's width, F the MLP's, Q that of a qkv row, A that of the query heads.
#pragma once

#include "runtime/model/layout.h"

typedef enum {
    PASS_FORWARD_ONLY,
    PASS_TRAINING,
    PASS_RECOMPUTING, // training that keeps only each layer's input, and runs the layer again for backward
} PassKind;

typedef struct {
    PassKind kind;
    int tokens;    // T
    int head_rows; // target positions per slice of the head
} PassShape;

typedef struct {
    void *input;                        // [T, inputs]
    void *low_rank[MAX_MERGED_MODULES]; // [T, r] for each module with an adapter
} LinearActivations;

// A buffer that backward will not read is shared by all layers.
typedef struct {
    void *input, *middle;              // [T, C] the residual stream before attention, and before the MLP
    float *input_stats, *middle_stats; // [T, 2]
    void *raw_qkv;                     // [T, Q] before the head norm; `qkv` itself without one
    float *head_stats;                 // [T, query + key_value heads]
    void *qkv;                         // [T, Q]
    float *log_sum_exp;                // [T, query heads]
    void *inner;                       // [T, F], or [T, 2F] when gated; backward puts its gradient here
    LinearActivations into_qkv, into_attention_output, into_mlp_input, into_mlp_output;
} LayerActivations;

typedef struct {
    PassShape shape;
    void *batch; // for batch_upload
    LayerActivations layers[MODEL_MAX_LAYERS];
    void *branch;       // [T, C] what is about to join the residual stream, or has just left a norm
    void *final_input;  // [T, C]
    float *final_stats; // [T, 2]

    void *head_input;   // [head_rows, C]; backward puts its gradient here
    void *logits;       // [head_rows, padded vocabulary]
    float *losses;      // [T] by target
    int32_t *predicted; // [T] by target

    void *d_residual, *d_branch; // [T, C]
    void *d_input;               // [T, max(F, A)] the gradient of a product's input
    void *d_qkv;                 // [T, Q]
    float *row_dots;             // [T, query heads]
    void *d_low_rank;            // [T, r]
    void *dropped;               // [T, max(C, F, A)] an adapter's input after dropout, or that one's gradient
} Activations;

// Lays the buffers out from `memory` on, and returns their size in bytes. With NULL it only measures.
size_t activations_place(Activations *activations, const Layout *layout, DType dtype, PassShape shape, void *memory);
