// A round of examples that the ranks share and put through the body once, without training.
#pragma once

#include "runtime/train/feed.h"

typedef struct {
    const Team *team;
    Feed *feed;
    ExampleRow *rows; // [count], which dealing reorders
    int64_t count;
    int64_t before, total; // examples of the work that the round is part of, for the pulse
    const char *unit;
    // Runs the head on a micro-batch, whose examples are `rows`. It may be empty.
    bool (*finish_batch)(void *context, const ObjectiveBatch *batch, const ExampleRow *rows, Error *error);
    void *context;
} Round;

// A pause ends a round within a micro-batch, and all ranks then find it `abandoned`. Collective.
bool round_run(const Round *round, bool *abandoned, Error *error);
