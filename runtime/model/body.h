// The body of a network: from tokens to their final hidden states, and back. It knows of no head and no loss.
#pragma once

#include "runtime/model/layers/block.h"
#include "runtime/model/layers/embedding.h"

typedef struct {
    const BufferTable *buffers;
    Embedding embedding;
    Block *blocks;
    int block_count;
    Junction exit; // the final norm
} Body;

// Start from {0}, and free on failure too.
bool body_add(Body *body, NetworkBuilder *builder);
void body_free(Body *body);

// Leaves the hidden states of the batch's targets in Activations.branch.
void body_forward(const Body *body, const Pass *pass);
// Takes their gradient from Activations.d_branch, and adds to the gradients of whatever trains.
void body_backward(const Body *body, const Pass *pass);
