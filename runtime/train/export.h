// Makes a job's artifacts: a folder that Transformers or PEFT loads as it is. Works on files alone, with no device.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/spec.h"
#include "runtime/train/inputs.h"

typedef struct {
    const Inputs *inputs;
    const Spec *spec;
    Link *link;  // for warnings
    bool merges; // any adapter into its base
    ExportSpec form;
    const char *trained_path; // the trainable tensors' file; NULL if nothing was trained
    bool with_predictions;
} Export;

// Whether the trained weights could not be had back from the result.
bool export_alters_weights(const Export *export);
// Whether the result needs more than a checkpoint holds, and so `inputs_open_weights`.
bool export_reads_sources(const Export *export);
// Leaves them, synced, in STAGED_ARTIFACTS. Only the supervisor touches the artifacts that users have.
bool export_artifacts(const Export *export, Error *error);
