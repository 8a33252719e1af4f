// The tables that turn tokens, and learned positions, into the residual stream.
#pragma once

#include "runtime/model/layers/junction.h"

// Sets the layout's `embedding` and `position_embedding`. Returns what enters the first block.
Inflow embedding_add(NetworkBuilder *builder);
// Writes the sum of the first block's first junction.
void embedding_forward(const Pass *pass, const Junction *first);
// `d_out` is the gradient from before dropout, as junction_backward gives it.
void embedding_backward(const Pass *pass, const void *d_out);
