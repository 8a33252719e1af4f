// The start-up comparison of tensor-core attention with the plain kernels.
#pragma once

#include "runtime/device/cuda/kernels.h"

typedef struct {
    bool passed;
    char reason[200]; // if not: what went wrong, as a clause
} AttentionVerdict;

// Runs both, forward and backward, on heads like these. False only if the device itself fails.
bool attention_check(Backend *backend, const Launcher *on, Heads heads, bool bidirectional, AttentionVerdict *verdict,
                     Error *error);
