// Files of weights, mapped, as one set of named tensors. A file's contents tell whether safetensors or torch.save
// wrote it, since a name in the Hub cache does not.
#pragma once

#include "runtime/common/base/files.h"
#include "runtime/model/weights/stored_tensor.h"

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
