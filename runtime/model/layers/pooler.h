// The first part of an encoder's head: a dense layer and its activation, on the hidden state of each target.
#pragma once

#include "runtime/model/layers/linear.h"

// Its buffers have a row for each target.
typedef struct Pooler {
    Linear dense; // no weight in a head that has no pooler
    ActivationKind activation;
    Dropout input_dropout, output_dropout;
    BufferId inner, out; // [T, C]
} Pooler;

void pooler_add(Pooler *pooler, NetworkBuilder *builder, ClassifierPlan plan);
// From Activations.branch to `out`.
void pooler_forward(const Pass *pass, const Pooler *pooler);
// From a gradient in `out` to Activations.d_branch.
void pooler_backward(const Pass *pass, const Pooler *pooler);
