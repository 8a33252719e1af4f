// Element types, and conversion between them on the host.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { DTYPE_F32, DTYPE_BF16, DTYPE_F16 } DType;

static inline size_t dtype_size(DType type) {
    return type == DTYPE_F32 ? 4 : 2;
}

// "fp32", "bf16" or "fp16".
const char *dtype_name(DType type);
// The same, or "tf32": fp32, but for matrix products, which may keep only 10 bits of each factor's fraction.
const char *precision_name(DType type, bool tf32);
// `from` need not be aligned.
void dtype_to_floats(float *to, const void *from, DType type, size_t count);
// Rounds to nearest, ties to even.
void dtype_from_floats(void *to, DType type, const float *from, size_t count);
