// Saves checkpoints. One is a folder that appears whole, by one rename, as soon as every rank has synced its part.
#pragma once

#include "runtime/train/trainer.h"

// Each first finishes the save before it. A step that is saved already is only reported again, since a recorded
// checkpoint is never rewritten. Collective.
bool save_now(Trainer *trainer, bool recovery, Error *error);
// Returns once the state is copied aside, where there is memory for that.
bool save_in_background(Trainer *trainer, bool recovery, Error *error);

// For the save in the background, if there is one. Each rank reports only its own failure.
bool save_check(Trainer *trainer, Error *error); // does not wait
bool save_finish(Trainer *trainer, Error *error);
// Call before the team is closed.
void save_abandon(Trainer *trainer);
