// The evaluation and the samples that fall due at a step. A pause may cut them short, and they are then still owed.
#pragma once

#include "runtime/train/trainer.h"

// Notes what is due at the current step.
void observation_incur(Trainer *trainer);
bool observation_is_owed(const TrainingProgress *progress);
// Does and reports what is owed, and gives whether any rank has been asked to pause. An evaluation sets `score` (see
// TrainingProgress). Collective.
bool observe(Trainer *trainer, bool *pause, double *score, Error *error);
