// A linear layer with its LoRA adapters: out = input W + bias + scale * (dropout(input) A) B.
#pragma once

#include "runtime/model/layers/builder.h"
#include "runtime/model/layers/pass.h"

typedef struct {
    const char *const *modules; // ModuleNames
    int inputs;
    int parts[MAX_MERGED_MODULES]; // the outputs, side by side; 0 ends them
    bool bias;
    bool is_optional; // in the model's files
    bool saves_input; // for the caller's backward, even if no gradient here needs it
    float deviation;
    DropoutSite site; // of the first module's adapter
} LinearPlan;

typedef struct {
    const Tensor *weight;
    int first_output, outputs;
    BufferId low_rank; // [T, r]
    Dropout dropout;   // on the adapter's input
} LinearModule;

// One product, which may merge several modules (query, key and value; gate and up).
typedef struct {
    const Tensor *weight, *bias; // the first module's; the others follow
    int inputs, outputs;
    BufferId input; // [T, inputs], which the caller fills
    int module_count;
    LinearModule modules[MAX_MERGED_MODULES];
} Linear;

Linear linear_add(NetworkBuilder *builder, LinearPlan plan);
// With a NULL `out`, computes only what backward reads.
void linear_forward(const Pass *pass, const Linear *linear, void *out);
// Adds to the gradients of whatever trains. `d_input` is overwritten, and may be NULL.
void linear_backward(const Pass *pass, const Linear *linear, const void *d_out, void *d_input);
