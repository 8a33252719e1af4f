#pragma once

#include "runtime/train/trainer.h"

typedef struct {
    bool paused;
    int64_t artifacts_step; // otherwise; known to the first rank
} Ending;

// Runs a job on this rank, from loading to the artifacts or to a pause. `trainer` comes with its spec and inputs
// and its team's link, back end and group, and is otherwise zeroed. Close it afterwards, on failure too.
bool training_loop(Trainer *trainer, Ending *ending, Error *error);
void training_close(Trainer *trainer);
