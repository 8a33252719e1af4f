// A model's tensors as llama.cpp names and arranges them.
#pragma once

#include "runtime/export/gguf_format.h"
#include "runtime/model/weights/layout.h"

// From index `start` on, each block of [outer, inner, unit] becomes [inner, outer, unit]. {0} moves nothing.
typedef struct {
    int start, outer, inner, unit;
} Regrouping;

// How a module's stored values become the file's. A matrix's outputs are its rows there, and a vector's its elements.
typedef struct {
    Regrouping outputs, inputs;
    float offset; // added first
    float scale;  // then multiplies the first `scaled_outputs`
    int scaled_outputs;
    bool is_log_rate; // becomes the negative rate
} GgufChange;

typedef struct {
    GgufEntry entry;
    const Tensor *tensor; // NULL for the divisors of one of the sets of rotary frequencies
    int frequency_set;
    GgufChange change;
} GgufTensor;

typedef struct {
    GgufTensor *tensors; // the caller frees them, on failure too
    int count;
} GgufTensors;

// Vectors stay in fp32, and a matrix whose rows are no whole blocks has f16 in place of q8_0.
bool gguf_tensors_list(const Layout *layout, GgmlType of_matrices, GgufTensors *list, Error *error);
