// What preparation left in a job's folder (docs/protocol.md), opened for a rank.
#pragma once

#include "runtime/base/hash.h"
#include "runtime/data/token_file.h"
#include "runtime/model/inspect.h"
#include "runtime/model/layout.h"

// Holds pointers into itself, so it must not be moved.
typedef struct {
    const char *folder;
    cJSON *prepared, *config_json;
    Digest identity; // of the plan, and so of the weights and tokens: ties a checkpoint to its inputs
    ModelConfig config;
    TensorSet weights, adapter;
    ModelSource source;
    Layout layout;
    TokenFile *train, *eval; // each may be NULL
} Inputs;

typedef enum { VERIFY_NONE, VERIFY_TOUCHED, VERIFY_ALL } Verification; // touched: changed since preparation

// A verified file that no longer has its planned hash is ERROR_INPUTS_CHANGED. Close on failure too.
bool inputs_open(const char *folder, int world, Verification verification, Inputs *inputs, Error *error);
void inputs_close(Inputs *inputs);

// Resolves a path that may be relative to the job's folder.
bool inputs_path(const Inputs *inputs, const char *name, Path *path, Error *error);
// The name of the file that holds the trainable tensors, in checkpoints and in artifacts.
const char *inputs_trained_file(const Inputs *inputs);
