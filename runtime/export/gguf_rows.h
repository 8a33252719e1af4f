// The values of a GGUF file's tensor, a row at a time.
#pragma once

#include "runtime/export/gguf_tensors.h"
#include "runtime/model/weights/final_values.h"

typedef struct {
    const Layout *layout;
    const GgufTensor *tensor;
    FinalValues values;
    float *stored; // a row, or the whole of a matrix that is stored as its transpose
    float *row;
} GgufRows;

// Close on failure too.
bool gguf_rows_open(ModelValues model, const GgufTensor *tensor, GgufRows *rows, Error *error);
// The row lasts until the next is read.
const float *gguf_rows_read(GgufRows *rows, int row);
void gguf_rows_close(GgufRows *rows);
