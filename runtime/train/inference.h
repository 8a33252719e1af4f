// A job's model on one device, only to generate with: no gradients, no optimizer and no other rank.
#pragma once

#include "runtime/generate/generator.h"
#include "runtime/train/inputs.h"

typedef struct {
    Inputs *inputs;           // with its weights open; its network is placed anew
    const char *trained_path; // the trainable tensors' file; NULL for the model as the job starts
    uint64_t seed;            // the job's, for fresh weights
    Backend *backend;
    int slots, context; // at most the model's context
} InferenceRequest;

// Must not be moved once it is open.
typedef struct {
    Engine engine;
    Generator *generator;
    void *memory;
    size_t bytes;
} Inference;

// The device memory that opening takes, the back end's own included. It reads only the back end's profile, and only
// whether there is a `trained_path`.
bool inference_measure(const InferenceRequest *request, int64_t *bytes, Error *error);
// A model that cannot generate is ERROR_BAD_MODEL, and a full device ERROR_OUT_OF_MEMORY. Close on failure too.
bool inference_open(const InferenceRequest *request, Inference *inference, Error *error);
void inference_close(Inference *inference);

// The ids at which the job's model stops. Free them.
bool inference_stop_ids(const Inputs *inputs, int32_t **ids, int *count, Error *error);
