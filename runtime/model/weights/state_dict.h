// What the pickle of a PyTorch state dict means: named tensors, each a view of a storage that lies outside the pickle.
#pragma once

#include "runtime/model/weights/pickle.h"
#include "runtime/model/weights/stored_tensor.h"

typedef struct {
    const char *key;
    const struct StorageType *type;
    int64_t elements, bytes;
    const char *data; // for the file's reader to set, once it has found `bytes` bytes
} TorchStorage;

// Start from {0}. It points into the pickle's values.
typedef struct {
    struct StateEntry *entries;
    TorchStorage *storages; // sorted by key
    size_t entry_count, storage_count;
} StateDict;

// The globals that a state dict is made of, for a PickleReader.
bool state_dict_allows(const char *global);
// Checks that each tensor lies within its storage. Any other contents are ERROR_BAD_MODEL.
bool state_dict_read(StateDict *dict, const PickleValue *root, Error *error);
// NULL if no tensor uses it.
TorchStorage *state_dict_storage(const StateDict *dict, const char *key);
// Fails if a storage has no data.
bool state_dict_visit(const StateDict *dict, TensorVisitor *visit, void *context, Error *error);
void state_dict_free(StateDict *dict);
