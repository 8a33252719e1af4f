// Keeps an engine's weights under full sharding. A stage is gathered into its window when a pass acquires it, or one
// stage sooner, and its gradients are summed into their owners' shards as backward leaves it. Every pass is therefore
// collective. A collective that fails here is reported by the group's next one.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/model/engine.h"

// `gathered` and `reduced` are the group's `issued` after those collectives, which may still be running.
typedef struct {
    const Stage *weights; // whose weights it holds, or NULL
    const Bucket *grads;  // whose gradients, or NULL
    int64_t gathered, reduced;
    bool is_reducing;
} Window;

typedef struct {
    const Engine *engine;
    Collectives *group;
    Window windows[MAX_WINDOWS];
} Windows;

// `self` must not be moved afterwards.
WeightKeeper windows_keeper(Windows *self, const Engine *engine, Collectives *group);
// Completes the gradients in the shard.
void windows_collect(Windows *self);
// After the shard's trainable weights have changed.
void windows_forget(Windows *self);
