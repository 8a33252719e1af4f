// A tensor, read where it lies in its file.
#pragma once

#include <stdint.h>

#include "runtime/common/base/files.h"
#include "runtime/device/storage.h"

enum { MAX_STORED_DIMENSIONS = 8 };

typedef struct {
    Nf4 values;
    float scale_offset;
} StoredNf4;

typedef struct {
    char *name;
    const char *data; // not necessarily aligned
    int64_t bytes;    // known only in a safetensors file
    StoredNf4 *nf4;   // of a matrix in four bits, which reads as fp32
    bool is_float;    // fp32, bf16 or fp16; otherwise `dtype` and the strides mean nothing, and it cannot be read
    MappedFile file;  // the mapping that it lies in; empty if it lies in ordinary memory
    DType dtype;
    int dimensions;
    int64_t shape[MAX_STORED_DIMENSIONS];
    int64_t rows, columns;             // the first dimension and the product of the rest; a vector is one row
    int64_t row_stride, column_stride; // in elements; `columns` and 1 unless it is a view, such as a transposed one
} StoredTensor;

// A file's reader calls this with each of its tensors, whose `name` and `file` it leaves unset.
typedef bool TensorVisitor(void *context, const char *name, StoredTensor tensor, Error *error);

// Reads `count` elements, row by row, from element `first` on. Pages leave this process's memory as they are passed.
// The last few stay until it is released, as do all of a 4-bit matrix, and of a view, each part of which touches all.
void stored_tensor_read(const StoredTensor *tensor, int64_t first, int64_t count, float *out);
void stored_tensor_release(const StoredTensor *tensor);
void stored_tensor_free(StoredTensor *tensor);
