// checkpoint.json: the progress that a checkpoint holds, and checksums of its files and of itself.
#pragma once

#include "runtime/train/inputs.h"
#include "runtime/train/progress.h"

#define MANIFEST_FILE "checkpoint.json"
#define MOMENTS_FILE "optimizer.safetensors"

// Also covers the generators of runtime/common/base/random.h, the order of examples, and dropout's keys and sites.
// Versions 1 to 3 lack what early stopping needs. 1 and 2 have XXH3-128 hashes of the files, not CRC-32, and 1 lacks
// the `owes_` members.
enum { CHECKPOINT_VERSION = 4 };

typedef struct {
    int64_t version;
    TrainingProgress progress;
    Digest identity; // of the inputs that it was trained from
    Digest weights_hash, moments_hash;
} CheckpointManifest;

// NULL when out of memory.
cJSON *manifest_to_json(const CheckpointManifest *manifest);
// Only a wrong checksum or text that does not parse is ERROR_BAD_CHECKPOINT: a file that is missing or unreadable may
// come back, and is ERROR_IO. A sound manifest of a later version is ERROR_INPUTS_CHANGED.
bool manifest_parse(const char *text, size_t length, CheckpointManifest *manifest, Error *error);
bool manifest_read_any(const char *folder, CheckpointManifest *manifest, Error *error);
// Reads the manifest of a checkpoint of these inputs. Another job's is ERROR_INPUTS_CHANGED.
bool manifest_read(const Inputs *inputs, const char *folder, CheckpointManifest *manifest, Error *error);
// Checks one file against its hash in the manifest.
bool manifest_verify(const CheckpointManifest *manifest, Digest hash, const char *path, Error *error);
