// Makes a job's artifacts: a folder that Transformers or PEFT loads as it is. Works on files alone, with no device.
#pragma once

#include "runtime/train/inputs.h"

typedef struct {
    const Inputs *inputs;
    uint64_t seed;
    const char *trained_path; // the trainable tensors' file; NULL if nothing was trained
    bool with_predictions;
} Export;

// Whether the result is a whole model made of the base weights and an adapter.
bool export_merges(const Inputs *inputs);
// Whether the result needs more than a checkpoint holds, and so `inputs_open_weights`.
bool export_reads_sources(const Inputs *inputs);
// Leaves them, synced, in STAGED_ARTIFACTS. Only the supervisor touches the artifacts that users have.
bool export_artifacts(const Export *export, Error *error);
