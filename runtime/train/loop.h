#pragma once

#include "runtime/train/trainer.h"

typedef struct {
    bool paused;
    int64_t artifacts_step; // otherwise; known to the first rank
} Ending;

// Runs a job on this rank, from loading to the artifacts or to a pause. `trainer` comes with its link, inputs, back
// end and group, and is otherwise zeroed. Call memory_close afterwards.
bool training_loop(Trainer *trainer, Ending *ending, Error *error);
