// Matrices that bitsandbytes saved in four bits, each as several tensors.
#pragma once

#include "runtime/model/weights/tensor_set.h"

// Makes each of them one tensor, of the shape that it stands for. Call this once the set has all its files, since a
// matrix's parts may lie in different ones. Errors are ERROR_BAD_MODEL.
bool stored_nf4_unite(TensorSet *set, Error *error);
// Afterwards: whether there was one. `set` may be NULL.
bool stored_nf4_any(const TensorSet *set);
