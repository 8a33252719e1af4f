// Writes a safetensors file as a stream, so that no copy of the whole exists in memory.
#pragma once

#include "runtime/common/base/hash.h"
#include "runtime/model/weights/names.h"

// One of the model's tensors, in fp32, or else a stored one under its own name and in its own type.
typedef struct {
    StoredName name;
    const Tensor *tensor;
    const StoredTensor *stored;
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
bool tensor_writer_add(TensorWriter *writer, const void *bytes, size_t size, Error *error);
// Syncs and closes the file.
bool tensor_writer_finish(TensorWriter *writer, Error *error);
void tensor_writer_abandon(TensorWriter *writer);
