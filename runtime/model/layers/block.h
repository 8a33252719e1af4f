// One layer of the model: a list of sublayers on the residual stream.
#pragma once

#include "runtime/model/layers/junction.h"
#include "runtime/model/layers/sublayer.h"

typedef struct {
    const SublayerOps *ops;
    void *state;
    Junction entry;
    BufferId input;
} Sublayer;

typedef struct {
    Sublayer sublayers[MAX_SUBLAYERS];
    int count;
} Block;

// `flow` goes in as what enters the block, and comes out as what leaves it. Start from {0}, and free on failure too.
bool block_add(Block *block, NetworkBuilder *builder, const LayerConfig *config, Inflow *flow);
void block_free(Block *block);

// Leaves the last sublayer's output in Activations.branch, for the next junction to add.
void block_forward(const Pass *pass, const Block *block);
// Makes what backward reads again, from the block's saved input.
void block_recompute(const Pass *pass, const Block *block);
// Takes the gradient of the last sublayer's output. If `continues`, returns that of the branch before the block.
const void *block_backward(const Pass *pass, const Block *block, const void *d_branch, bool continues);
