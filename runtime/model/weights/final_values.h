// A tensor's values as a result has them: read some rows at a time, with any adapter merged in fp32, and then rounded.
#pragma once

#include "runtime/model/weights/origin.h"

typedef struct {
    const ModelSource *source;
    const Layout *layout;
    uint64_t seed; // of fresh values
} ModelValues;

typedef struct {
    Origin origin;
    float *left, *right; // an adapter adds scale * left [rows, r] * right [r, columns]; NULL if none is merged
} FinalValues;

// Close on failure too.
bool final_values_open(ModelValues model, const Tensor *tensor, bool merges, FinalValues *values, Error *error);
void final_values_read(const FinalValues *values, int64_t first_row, int64_t rows, float *out);
void final_values_close(FinalValues *values);

// Fails, naming the tensor, where a finite value would become infinite.
bool final_values_round(void *to, DType type, const float *from, size_t count, const char *name, Error *error);
