// A rank's memory: all of it is sized and allocated here, before step 1.
#pragma once

#include "runtime/train/trainer.h"

// Finds the largest micro-batches that fit on every rank, allocates for them, and reports the execution. Collective.
bool memory_fit(Trainer *trainer, Error *error);
// The host memory to save from, or NULL: there was none, or others have taken it before its first use.
char *memory_claim_copy(Trainer *trainer);
void memory_close(Trainer *trainer);
