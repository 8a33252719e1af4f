// Writes a file of tensors as a stream, so that no copy of the whole exists in memory.
#pragma once

#include "runtime/common/base/buffer.h"
#include "runtime/model/weights/names.h"

// One of the model's tensors, or else a stored one under its own name.
typedef struct {
    StoredName name;
    const Tensor *tensor;
    const StoredTensor *stored;
    DType dtype; // in the file
} TensorEntry;

typedef struct {
    int descriptor;
    const char *path;
    int64_t position;
    int64_t settled, flushed; // the file is on the disk up to the first, and on its way there up to the second
    int64_t unflushed;        // bytes written since
    size_t gathered;
    char small_writes[1 << 15]; // an adapter is hundreds of small tensors
} TensorWriter;

// Of a safetensors file. The tensors' values must follow the header in the order of `entries`.
void tensor_header_print(Buffer *header, const TensorEntry *entries, int count);

// Starting writes the header of a new file. A shared one has a known size, and other processes write parts of it too.
// `path` must outlive the writer. Whatever they return, end with tensor_writer_finish or tensor_writer_abandon.
bool tensor_writer_start(TensorWriter *writer, const char *path, const Buffer *header, Error *error);
bool tensor_writer_open_shared(TensorWriter *writer, const char *path, int64_t file_bytes, Error *error);
// Only forwards.
bool tensor_writer_seek(TensorWriter *writer, int64_t position, Error *error);
bool tensor_writer_add(TensorWriter *writer, const void *bytes, size_t size, Error *error);
// Syncs and closes the file.
bool tensor_writer_finish(TensorWriter *writer, Error *error);
void tensor_writer_abandon(TensorWriter *writer);
