// A norm with its weights, over each token's vector or over each of several that lie side by side.
#pragma once

#include "runtime/model/layers/builder.h"
#include "runtime/model/layers/pass.h"

typedef struct {
    const char *module;
    int width, vectors; // for each token
    float offset;       // added to its weights
} NormPlan;

typedef struct {
    const Tensor *weight, *bias;
    float offset;
    int vectors;
    BufferId stats; // [T, 2 * vectors]
} NormLayer;

NormLayer norm_add(NetworkBuilder *builder, NormPlan plan);
// One over the model's width, as its family has them.
NormLayer norm_add_usual(NetworkBuilder *builder, const char *module);
// The weight alone, for an operation that does its own normalizing.
const Tensor *norm_add_weight(NetworkBuilder *builder, NormPlan plan);

// Each completes an operation that has its buffers, and runs it.
void norm_forward(const Pass *pass, const NormLayer *norm, Norm op);
void norm_backward(const Pass *pass, const NormLayer *norm, NormBackward op);
