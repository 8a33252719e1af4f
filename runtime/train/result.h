// The end of training: choosing the step that is the result, and exporting it.
#pragma once

#include "runtime/train/trainer.h"

// On the first rank, `step` gets the one that the artifacts hold. If the export fails, the last step is saved for a
// resume, so that the training is not lost with it. Collective.
bool result_export(Trainer *trainer, int64_t *step, Error *error);
