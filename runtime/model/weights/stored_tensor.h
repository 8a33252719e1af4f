// A tensor, read where it lies in its file.
#pragma once

#include <stdint.h>

#include "runtime/common/base/error.h"
#include "runtime/device/dtype.h"

enum { MAX_STORED_DIMENSIONS = 8 };

typedef struct {
    char *name;
    const char *data; // not necessarily aligned
    bool is_float;    // fp32, bf16 or fp16; otherwise `dtype` and the strides mean nothing, and it cannot be read
    bool is_mapped;
    DType dtype;
    int dimensions;
    int64_t shape[MAX_STORED_DIMENSIONS];
    int64_t rows, columns;             // the first dimension and the product of the rest; a vector is one row
    int64_t row_stride, column_stride; // in elements; `columns` and 1 unless it is a view, such as a transposed one
} StoredTensor;

// A file's reader calls this with each of its tensors, whose `name` and `is_mapped` it leaves unset.
typedef bool TensorVisitor(void *context, const char *name, StoredTensor tensor, Error *error);

// Reads `count` elements, row by row, from element `first` on. The pages read do not stay in this process's memory,
// except those of a view: each part of that touches them all, so they stay until it is released.
void stored_tensor_read(const StoredTensor *tensor, int64_t first, int64_t count, float *out);
void stored_tensor_release(const StoredTensor *tensor);
