// Where a branch joins the residual stream, and the sum is normalized for what comes next. Doing both in one operation
// saves a pass over the stream.
//
// In an encoder the stream goes on from the norm's result, not from the sum. That norm is named after the branch before
// it, but lies in the stage of what comes next, so that all else is as in a decoder.
#pragma once

#include "runtime/model/layers/norm.h"

// What comes into a junction.
typedef struct {
    BufferId stream; // as the junction before left it; NO_BUFFER if the branch is the whole of it
    Dropout dropout; // on the branch
    struct {
        ModuleScope scope;
        const char *module;
        Dropout dropout; // on its result
    } norm;              // only in an encoder
} Inflow;

typedef struct {
    const char *norm; // NULL to pass the sum on as it is; in an encoder the inflow has it
    Inflow inflow;
    Lifetime lifetime; // of the sum
    bool parallel;     // what comes next reads the stream without the branch
    bool narrows;      // what comes next has a row for each target, and no others; never with `parallel`
} JunctionPlan;

typedef struct {
    NormLayer norm; // no weight for none
    Inflow inflow;
    bool parallel, narrows;
    BufferId stream; // [T, C] the sum
} Junction;

Junction junction_add(NetworkBuilder *builder, JunctionPlan plan);
// Takes the branch from Activations.branch, which may also be `out`. With `has_sum`, only normalizes the sum again.
void junction_forward(const Pass *pass, const Junction *junction, void *out, bool has_sum);
// Adds to the stream's gradient, or with `is_last` begins it. Returns the gradient of the branch, and may spoil
// `d_out` and Activations.branch.
const void *junction_backward(const Pass *pass, const Junction *junction, void *d_out, bool is_last);
