// One layer of the model: a list of sublayers on the residual stream.
#pragma once

#include "runtime/model/layers/junction.h"
#include "runtime/model/layers/sublayer.h"

typedef struct {
    const SublayerOps *ops;
    void *state;
    Junction entry;
    BufferId input;
    NormLayer output_norm;
    BufferId output, d_output; // [T, C] before that norm; NO_BUFFER without one
} Sublayer;

typedef struct {
    Sublayer sublayers[MAX_SUBLAYERS];
    int count;
    const Tensor *scalar; // NULL for none
} Block;

// `flow` goes in as what enters the block, and comes out as what leaves it. Start from {0}, and free on failure too.
bool block_add(Block *block, NetworkBuilder *builder, const LayerConfig *config, Inflow *flow);
void block_free(Block *block);

// Leaves in Activations.branch what the next junction is to add: the last sublayer's output, or with a scalar the
// whole stream.
void block_forward(const Pass *pass, const Block *block);
// Makes what backward reads again, from the block's saved input.
void block_recompute(const Pass *pass, const Block *block);
// Takes the gradient of the last sublayer's output. If `continues`, returns that of the branch before the block.
const void *block_backward(const Pass *pass, const Block *block, const void *d_branch, bool continues);
