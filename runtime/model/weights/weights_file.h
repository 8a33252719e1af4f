#pragma once

#include "runtime/model/weights/origin.h"

// Writes a safetensors file of the source's values. With `whole` it is the full model, with any adapters merged into
// their matrices in fp32; otherwise it has the trainable tensors, and the frozen ones that the source's adapter stores.
bool weights_file_write(const char *path, const ModelSource *source, const Layout *layout, uint64_t seed, bool whole,
                        Error *error);
