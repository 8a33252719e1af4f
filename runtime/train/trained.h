// Where a step's trained weights are, exactly as training left them.
//
// A job's artifacts have them until they are merged, rounded or replaced by another step's. Before that happens they
// get a second name in the job's `trained` folder, so every form of a result can be made from any other, with no
// checkpoint.
#pragma once

#include "runtime/train/inputs.h"
#include "runtime/train/progress.h"

typedef struct {
    enum { TRAINED_NOWHERE, TRAINED_IN_CHECKPOINT, TRAINED_KEPT, TRAINED_IN_ARTIFACTS } place; // nowhere at step 0
    Path path;                 // of a file for ModelSource.trained
    TrainingProgress progress; // known only of a checkpoint
    ino_t result;              // of the artifacts' folder, which an export replaces whole
} TrainedWeights;

// `checkpoint` is the folder of the step's checkpoint, or NULL if it has none and is the step that the artifacts hold.
// An earlier release kept nothing beside merged artifacts: then those are found, and the inputs lose their adapter.
bool trained_find(Inputs *inputs, int64_t step, const char *checkpoint, TrainedWeights *found, Error *error);
// After reading them while an export may run: fails if what was read may have been other weights.
bool trained_confirm(const Inputs *inputs, const TrainedWeights *found, Error *error);
// In place of any that were kept before.
bool trained_keep(const Inputs *inputs, int64_t step, const char *path, Error *error);
// Those of the artifacts, which hold `step`, unless they are kept already or gone.
bool trained_keep_result(const Inputs *inputs, int64_t step, Error *error);

// A hard link costs no time or space, and neither name is ever written to again.
bool link_or_copy(const char *from, const char *folder, const char *name, Error *error);
