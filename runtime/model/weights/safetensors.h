#pragma once

#include "runtime/model/weights/stored_tensor.h"

// Visits the tensors of a safetensors file. Damage is ERROR_BAD_MODEL.
bool safetensors_visit(const char *bytes, size_t size, TensorVisitor *visit, void *context, Error *error);
