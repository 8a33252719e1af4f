// What a kind of sublayer provides: a function from the normalized stream to a branch, both [T, C]. The block does the
// rest. Each kind is one file, with its tensors, buffers, forward and backward.
#pragma once

#include "runtime/model/layers/builder.h"
#include "runtime/model/layers/pass.h"

// `state` is the kind's own struct, zeroed before `add`.
typedef struct {
    size_t state_size;
    DropoutSite output_site;
    // Declares the tensors and buffers. Returns the buffer that `forward` wants its input in.
    BufferId (*add)(void *state, NetworkBuilder *builder, const SublayerPlan *plan, const LayerConfig *config);
    // With a NULL `out`, computes only what backward reads.
    void (*forward)(const void *state, const Pass *pass, void *out);
    // Adds to the gradients of whatever trains. `d_input` is overwritten, and may be NULL.
    void (*backward)(const void *state, const Pass *pass, const void *d_out, void *d_input);
    // Whether it is right where examples share rows, as any kind is that treats each row alone.
    bool shares_prefixes;
} SublayerOps;

extern const SublayerOps ATTENTION_SUBLAYER, DELTA_NET_SUBLAYER, MLP_SUBLAYER, LAYER_INPUT_SUBLAYER;
