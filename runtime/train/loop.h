#pragma once

#include "runtime/train/trainer.h"

// Runs a job on this rank, from loading to the artifacts or to a pause. `trainer` comes with its link, inputs, back
// end and group, and is otherwise zeroed. Call memory_close afterwards.
bool training_loop(Trainer *trainer, bool *paused, Error *error);
