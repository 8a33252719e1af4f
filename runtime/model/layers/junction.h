// Where a branch joins the residual stream, and the sum is normalized for what comes next. Doing both in one operation
// saves a pass over the stream.
#pragma once

#include "runtime/model/layers/builder.h"
#include "runtime/model/layers/pass.h"

// What comes into a junction.
typedef struct {
    BufferId stream; // that of the junction before; NO_BUFFER after the embedding, which writes the sum itself
    Dropout dropout; // on the branch
} Inflow;

typedef struct {
    const Tensor *weight, *bias;
    NormKind kind;
    Inflow inflow;
    BufferId stream; // [T, C] the sum
    BufferId stats;  // [T, 2]
} Junction;

Junction junction_add(NetworkBuilder *builder, const char *norm, Inflow inflow, Lifetime stream_lifetime);
// Takes the branch from Activations.branch, which may also be `out`. With `has_sum`, only normalizes the sum again.
void junction_forward(const Pass *pass, const Junction *junction, void *out, bool has_sum);
// Adds to the stream's gradient, or with `is_last` begins it. Returns the gradient of the branch.
const void *junction_backward(const Pass *pass, const Junction *junction, const void *d_out, bool is_last);
