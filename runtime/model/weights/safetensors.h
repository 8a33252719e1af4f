// Reads safetensors files, mapped, as one set of named tensors.
#pragma once

#include <stdint.h>

#include "runtime/common/base/files.h"
#include "runtime/device/dtype.h"

typedef struct {
    char *name;
    const char *data; // not necessarily aligned
    bool is_float;    // fp32, bf16 or fp16; `dtype` means nothing otherwise
    bool is_mapped;
    DType dtype;
    int dimensions;
    int64_t rows, columns; // the first dimension and the product of the rest; a vector is one row
} StoredTensor;

// Start from {0}.
typedef struct {
    StoredTensor *tensors; // sorted by name
    size_t count;
    MappedFile *files;
    size_t file_count;
} TensorSet;

// Errors are ERROR_BAD_MODEL and name the file.
bool tensor_set_add_file(TensorSet *set, const char *path, Error *error);
// The same for a file's bytes, which must outlive the set.
bool tensor_set_add_bytes(TensorSet *set, const char *bytes, size_t size, Error *error);
const StoredTensor *tensor_set_find(const TensorSet *set, const char *name);
void tensor_set_free(TensorSet *set);

// Reads `count` elements from element `first` on. The pages read do not stay in this process's memory.
void stored_tensor_read(const StoredTensor *tensor, int64_t first, int64_t count, float *out);
