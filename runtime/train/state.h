// Moves weights and optimizer state between files and the device. Files hold whole fp32 tensors by name, so they do
// not depend on the device or the number of ranks. All of these are collective, and only the first rank writes.
#pragma once

#include "runtime/train/trainer.h"

typedef struct {
    Digest hash;
    int64_t bytes;
} WrittenFile;

// Fills the device with the model. With `trained` and `moments` from a checkpoint, training goes on from there.
bool state_load(Trainer *trainer, const TensorSet *trained, const TensorSet *moments, Error *error);

// Writes the trainable tensors, after checking that every rank holds the same ones.
bool state_write_weights(Trainer *trainer, const char *path, WrittenFile *file, Error *error);
bool state_write_moments(Trainer *trainer, const char *path, WrittenFile *file, Error *error);
