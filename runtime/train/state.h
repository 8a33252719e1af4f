// Moves weights and optimizer state between files and the device. Files hold whole fp32 tensors by name, so they do
// not depend on the device or the number of ranks. All of these are collective, and only the first rank writes.
#pragma once

#include "runtime/common/base/hash.h"
#include "runtime/train/optimizer.h"
#include "runtime/train/team.h"

typedef struct {
    Digest hash;
    int64_t bytes;
} WrittenFile;

// Fills the optimizer's engine with the model. With `source->trained` and `moments` from a checkpoint, training goes on
// from there.
bool state_load(const Team *team, Optimizer *optimizer, const ModelSource *source, uint64_t seed,
                const TensorSet *moments, Error *error);

// Writes the trainable tensors, after checking that every rank holds the same ones. `step` is for messages.
bool state_write_weights(const Team *team, const Optimizer *optimizer, int64_t step, const char *path,
                         WrittenFile *file, Error *error);
bool state_write_moments(const Team *team, const Optimizer *optimizer, const char *path, WrittenFile *file,
                         Error *error);
