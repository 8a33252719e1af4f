// Where a branch joins the residual stream, and the sum is normalized for what comes next. Doing both in one operation
// saves a pass over the stream.
#pragma once

#include "runtime/model/layers/norm.h"

// What comes into a junction.
typedef struct {
    BufferId stream; // that of the junction before; NO_BUFFER if the branch is the whole of it
    Dropout dropout; // on the branch
} Inflow;

typedef struct {
    const char *norm; // NULL to pass the sum on as it is
    Inflow inflow;
    Lifetime lifetime; // of the sum
    bool parallel;     // what comes next reads the stream without the branch
} JunctionPlan;

typedef struct {
    NormLayer norm; // no weight for none
    Inflow inflow;
    bool parallel;
    BufferId stream; // [T, C] the sum
} Junction;

Junction junction_add(NetworkBuilder *builder, JunctionPlan plan);
// Takes the branch from Activations.branch, which may also be `out`. With `has_sum`, only normalizes the sum again.
void junction_forward(const Pass *pass, const Junction *junction, void *out, bool has_sum);
// Adds to the stream's gradient, or with `is_last` begins it. Returns the gradient of the branch.
const void *junction_backward(const Pass *pass, const Junction *junction, const void *d_out, bool is_last);
