// A linear layer with its LoRA adapters: out = input W + bias + scale * (dropout(input) A) B.
#pragma once

#include "runtime/model/pass.h"

typedef struct {
    const Linear *linear;
    const LinearActivations *saved; // has the input
    int layer;
    DropoutSite site;
} LinearCall;

// With a NULL `out`, computes only what backward reads.
void linear_forward(const Pass *pass, LinearCall call, void *out);
// Adds to the gradients of whatever trains. `d_input` is overwritten, and may be NULL.
void linear_backward(const Pass *pass, LinearCall call, const void *d_out, void *d_input);
