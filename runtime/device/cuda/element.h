// The 16-bit element types. Kernels only ever convert them; all arithmetic is in fp32.
#pragma once

#include <stdint.h>

typedef struct {
    uint16_t bits;
} Bf16;

typedef struct {
    uint16_t bits;
} F16;
