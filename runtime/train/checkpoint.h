// Saving and resuming. A checkpoint is a folder that appears whole, by one rename, after all of it is synced.
#pragma once

#include "runtime/train/trainer.h"

bool checkpoint_path(const Inputs *inputs, int64_t step, Path *path, Error *error);

// Saves the current step and reports it. One that is saved already is only reported again, since a recorded checkpoint
// is never rewritten. Collective.
bool checkpoint_save(Trainer *trainer, bool recovery, Error *error);
// Loads the newest sound checkpoint of those that the supervisor offers, or else the starting weights. Collective.
bool checkpoint_resume(Trainer *trainer, Error *error);
// Whether the best checkpoint that `progress` names is still there: going back can revive one that was pruned.
bool checkpoint_is_kept(const Trainer *trainer, int64_t step);
// The path of a checkpoint's trainable tensors, once they are verified.
bool checkpoint_weights(const Inputs *inputs, const char *folder, Path *path, Error *error);
