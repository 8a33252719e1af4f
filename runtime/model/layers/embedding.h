// The tables that turn tokens, with learned positions and token types, into the residual stream, and into each layer's
// own input where layers have one.
#pragma once

#include "runtime/model/layers/junction.h"
#include "runtime/model/layers/linear.h"

// W is the number of layers times the width of a layer's input. Each input is the sum of two parts, over the root of 2:
// a row of a second table, and the main embedding after a projection and a norm.
typedef struct {
    Linear projection;
    NormLayer norm;
    SharedBuffer inputs;       // [T, W]; NO_BUFFER if layers have none
    BufferId projected, spare; // [T, W]
    BufferId types;            // [T, C] their rows, which the first junction adds; NO_BUFFER without a table of them
} Embedding;

// Sets the layout's tables. Returns what enters the first block.
Inflow embedding_add(Embedding *embedding, NetworkBuilder *builder);
// Leaves the stream in Activations.branch.
void embedding_forward(const Pass *pass, const Embedding *embedding);
// `d_out` is the gradient from before dropout, as junction_backward gives it.
void embedding_backward(const Pass *pass, const Embedding *embedding, const void *d_out);
