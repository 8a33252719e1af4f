// What this processor and its operating system let a program run. All is false on any but x86.
#pragma once

#include <stdbool.h>

typedef struct {
    bool avx2;        // with FMA and F16C
    bool avx512;      // that, and AVX-512's F, DQ and VL
    bool avx512_bf16; // that, and its BW and BF16
    bool amx;         // that, and AMX's tiles of bf16, once processor_enable_amx has succeeded
    bool is_amd;
} Processor;

Processor processor_inspect(void);
// For all threads of the process, and for good. Linux refuses before 5.16, and while any thread has an alternate
// signal stack without room for the tiles' 8 KB. Afterwards it refuses such stacks.
bool processor_enable_amx(void);
