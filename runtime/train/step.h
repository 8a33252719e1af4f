#pragma once

#include "runtime/train/trainer.h"

// Wishes that must take effect on all ranks at the same step. One rank's wish is enough.
typedef struct {
    bool pause, save_recovery;
} Wishes;

// Computes, checks, applies and reports the next step. `save_recovery` goes in as this rank's wish, `pause` is
// read from the link as late as can be, and both come out as agreed. Collective. On failure nothing was applied.
bool step_run(Trainer *trainer, Wishes *wishes, Error *error);
