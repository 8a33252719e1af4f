// Element types, and conversion between them on the host.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { DTYPE_F32, DTYPE_BF16, DTYPE_F16 } DType;
enum { DTYPE_COUNT = DTYPE_F16 + 1 };

typedef struct {
    const char *name, *safetensors_name;
    size_t size;                                                    // of an element, in bytes
    void (*to_floats)(float *to, const void *from, size_t count);   // `from` need not be aligned
    void (*from_floats)(void *to, const float *from, size_t count); // rounds to nearest, ties to even
} DTypeTraits;

extern const DTypeTraits DTYPE_TRAITS[DTYPE_COUNT];

static inline size_t dtype_size(DType type) {
    return DTYPE_TRAITS[type].size;
}

static inline const char *dtype_name(DType type) {
    return DTYPE_TRAITS[type].name;
}

// The same, or "tf32": fp32, but for matrix products, which may keep only 10 bits of each factor's fraction.
static inline const char *precision_name(DType type, bool tf32) {
    return type == DTYPE_F32 && tf32 ? "tf32" : dtype_name(type);
}

static inline void dtype_to_floats(float *to, const void *from, DType type, size_t count) {
    DTYPE_TRAITS[type].to_floats(to, from, count);
}

static inline void dtype_from_floats(void *to, DType type, const float *from, size_t count) {
    DTYPE_TRAITS[type].from_floats(to, from, count);
}
