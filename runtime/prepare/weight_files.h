// The safetensors files of a model or an adapter: found, opened, and hashed while other work goes on.
#pragma once

#include <pthread.h>

#include "runtime/base/hash.h"
#include "runtime/model/safetensors.h"
#include "runtime/prepare/bundle.h"

typedef struct {
    char *path;
    const char *recorded_path; // within `path`: relative, if the file is in the job's folder
    Digest digest;
} WeightFile;

// Start from {0}.
typedef struct {
    WeightFile *files;
    size_t count;
    TensorSet tensors;

    pthread_t hasher;
    bool hashing, hashed;
    Error hash_error;
} WeightFiles;

// An earlier job's files are linked or copied into `job_folder`, so that deleting that job harms nothing.
bool weight_files_open_model(WeightFiles *weights, const Bundle *bundle, const char *job_folder, Error *error);
bool weight_files_open_adapter(WeightFiles *weights, const Bundle *bundle, const char *job_folder, Error *error);
// Waits until every file has its digest.
bool weight_files_await_digests(WeightFiles *weights, Error *error);
// The folder of a job that holds what it took from earlier ones.
#define INHERITED_FOLDER "inherited"
