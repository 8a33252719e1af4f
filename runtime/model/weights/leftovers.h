// Stored tensors that a model has no place for.
#pragma once

#include "runtime/model/weights/origin.h"

// Start from {0}. The tensors belong to the source's files.
typedef struct {
    const StoredTensor **tensors;
    size_t count;
} TensorList;

typedef struct {
    TensorList carried; // of the base: other towers and the like, which a whole export has unchanged
    TensorList unused, unused_in_adapter;
} Leftovers;

// Free them on failure too.
bool leftovers_find(const ModelSource *source, const Layout *layout, Leftovers *leftovers, Error *error);
void leftovers_free(Leftovers *leftovers);
