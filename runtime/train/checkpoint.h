// Finding checkpoints, and resuming from one. saving.h writes them.
#pragma once

#include "runtime/train/manifest.h"
#include "runtime/train/trainer.h"

bool checkpoint_path(const Inputs *inputs, int64_t step, Path *path, Error *error);

// Gives the newest sound checkpoint of those that the supervisor offers, or NULL. These three are collective.
bool checkpoint_choose(Trainer *trainer, const char **folder, Error *error);
bool checkpoint_load(Trainer *trainer, const char *folder, Error *error);
// Loads the weights that the job starts from.
bool checkpoint_load_start(Trainer *trainer, Error *error);
// Whether the best checkpoint that `progress` names is still there: going back can revive one that was pruned.
bool checkpoint_is_kept(const Trainer *trainer, int64_t step);
// A checkpoint's manifest, and the path of its trainable tensors, once they are verified.
bool checkpoint_weights(const Inputs *inputs, const char *folder, CheckpointManifest *manifest, Path *path,
                        Error *error);
