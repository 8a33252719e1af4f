// What preparation left in a job's folder (docs/protocol.md), opened for a rank.
#pragma once

#include <sys/stat.h>

#include "runtime/common/base/hash.h"
#include "runtime/data/token_file.h"
#include "runtime/model/network.h"
#include "runtime/model/weights/origin.h"
#include "runtime/objectives/objective.h"

// A file that the plan has a hash of. It may be a user's, and so change under the job.
typedef struct {
    const cJSON *entry; // {path, hash}, in `prepared`
    Path path;
    int descriptor;     // follows the file when it loses that name
    struct stat opened; // from before any of it was read
} PlannedFile;

// Holds pointers into itself, so it must not be moved.
typedef struct {
    const char *folder;
    cJSON *prepared, *config_json;
    Digest identity; // of the plan, and so of the weights and tokens: ties a checkpoint to its inputs
    const Objective *objective;
    const char **labels; // [classes], in `prepared`
    int classes;
    ModelConfig config;
    LoraSpec lora;                 // `source.lora` points here, if the job has LoRA
    QuantizationSpec quantization; // likewise
    bool carries;                  // the base stores tensors that the model does not use, and a whole export keeps
    bool replaces_frozen;          // the adapter that the job continues also stores weights that do not train
    struct timespec prepared_at;
    TensorSet weights, adapter;
    PlannedFile *sources; // of both, the adapter's first
    int source_count;
    ModelSource source;
    Network network;         // whoever plans memory places its layout
    TokenFile *train, *eval; // each may be NULL
} Inputs;

typedef enum { VERIFY_NONE, VERIFY_TOUCHED, VERIFY_ALL } Verification; // touched: changed since preparation

// Reads the description alone. Close on failure too.
bool inputs_open(const char *folder, Inputs *inputs, Error *error);
// A verified file that no longer has its planned hash is ERROR_INPUTS_CHANGED.
bool inputs_open_weights(Inputs *inputs, Verification verification, Error *error);
bool inputs_open_tokens(Inputs *inputs, Verification verification, Error *error);
void inputs_close(Inputs *inputs);

// Fails if the weights were overwritten in place since they were opened, so that what was read is not to be trusted.
// Deleting a file, or replacing it under its name, is no harm: the mapping keeps the old one.
bool inputs_check_mapped(const Inputs *inputs, Error *error);
// Fails if whoever opens the base model by its name would now get other weights.
bool inputs_check_base(const Inputs *inputs, Error *error);

// A network like that of the inputs, or with another adapter. Free it on failure too.
bool inputs_build_network(const Inputs *inputs, const LoraSpec *lora, Network *network, Error *error);

// For trained weights that have their adapter merged in: the inputs become those of a job that trained every weight.
bool inputs_drop_adapter(Inputs *inputs, Error *error);

// Resolves a path that may be relative to the job's folder.
bool inputs_path(const Inputs *inputs, const char *name, Path *path, Error *error);
// The name of the file that holds the trainable tensors, in checkpoints and in artifacts.
const char *inputs_trained_file(const Inputs *inputs);
#define WHOLE_MODEL_FILE "model.safetensors"
