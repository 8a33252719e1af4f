// Writes a safetensors file of a model's values.
#pragma once

#include "runtime/model/weights/final_values.h"

typedef enum {
    WEIGHTS_OF_MODEL,   // with any adapters merged into their matrices, and with the carried tensors
    WEIGHTS_OF_ADAPTER, // the trainable tensors, and the frozen ones that the source's adapter stores
    WEIGHTS_CARRIED,    // only those of the base that the model has no place for, and keeps
} WeightsChoice;

// In a file of fp32, the carried tensors keep their own types.
bool weights_file_write(const char *path, ModelValues model, WeightsChoice choice, DType dtype, Error *error);
