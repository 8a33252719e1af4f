// The files of weights of a model or an adapter: found, opened, and hashed while other work goes on.
#pragma once

#include <pthread.h>

#include "runtime/model/weights/tensor_set.h"
#include "runtime/programs/prepare/bundle.h"
#include "runtime/programs/prepare/file_digest.h"

// The folder of a job that holds what it took from earlier ones.
#define INHERITED_FOLDER "inherited"

typedef struct {
    char *name, *path;
    const char *recorded_path; // within `path`: relative, if the file is in the job's folder
    FileDigest digest;
} WeightFile;

// Start from {0}.
typedef struct {
    WeightFile *files;
    size_t count;
    const Bundle *bundle;
    bool remote; // until downloaded, the files have only their names and `tensors` is empty
    TensorSet tensors;
    Digest digest; // once awaited: the one file's, or that of the shards' digests

    pthread_t hasher;
    bool hashing;
    const char *cache_folder;
} WeightFiles;

// These find every file, and open them unless one is remote. Opening a model again does nothing.
// An earlier job's files are linked or copied into this job's folder, so that deleting that job harms nothing.
bool weight_files_open_model(WeightFiles *weights, const Bundle *bundle, Error *error);
bool weight_files_open_adapter(WeightFiles *weights, const Bundle *bundle, Error *error);
// Fetches and opens the files, if they are remote.
bool weight_files_download(WeightFiles *weights, Error *error);
// Waits until every file has the digest of what it holds now.
bool weight_files_await_digests(WeightFiles *weights, Error *error);

// How many of the files are open. A dry run downloads none of a model's.
static inline size_t weight_files_at_hand(const WeightFiles *weights) {
    return weights->remote ? 0 : weights->count;
}
