#pragma once

#include "runtime/model/weights/origin.h"

typedef enum {
    WEIGHTS_OF_MODEL,   // with any adapters merged into their matrices in fp32, and with the carried tensors
    WEIGHTS_OF_ADAPTER, // the trainable tensors, and the frozen ones that the source's adapter stores
    WEIGHTS_CARRIED,    // only those of the base that the model has no place for, and keeps
} WeightsChoice;

// Writes a safetensors file of the source's values.
bool weights_file_write(const char *path, const ModelSource *source, const Layout *layout, uint64_t seed,
                        WeightsChoice choice, Error *error);
