// The files that torch.save writes, such as pytorch_model.bin, read as data. Nothing in them is run.
#pragma once

#include "runtime/model/weights/stored_tensor.h"

// Whether the file starts as one of them does.
bool torch_file_matches(const char *bytes, size_t size);
// Visits the tensors of its state dict. Damage, and any other contents, are ERROR_BAD_MODEL.
bool torch_file_visit(const char *bytes, size_t size, TensorVisitor *visit, void *context, Error *error);
