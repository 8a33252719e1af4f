// Writes a safetensors file of fp32 tensors as a stream, so that no copy of the whole exists in memory.
#pragma once

#include "runtime/common/base/hash.h"
#include "runtime/model/weights/layout.h"

typedef struct {
    char name[2 * TENSOR_NAME_SIZE];
    const Tensor *tensor; // gives the shape
} TensorEntry;

typedef struct {
    int descriptor;
    const char *path;
    Hasher hasher;
    int64_t bytes, flushed;
    size_t gathered;
    char small_writes[1 << 15]; // an adapter is hundreds of small tensors
} TensorWriter;

// Writes the header. The tensors' values must follow in the order of `entries`. `path` must outlive the writer.
// Whatever this returns, end with tensor_writer_finish or tensor_writer_abandon.
bool tensor_writer_start(TensorWriter *writer, const char *path, const TensorEntry *entries, int count, Error *error);
bool tensor_writer_add(TensorWriter *writer, const float *values, int64_t count, Error *error);
// Syncs and closes the file.
bool tensor_writer_finish(TensorWriter *writer, Error *error);
void tensor_writer_abandon(TensorWriter *writer);
