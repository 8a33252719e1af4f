// The CPU back end. It computes in fp32, and its results do not depend on the number of threads.
#pragma once

#include "runtime/device/backend.h"

typedef struct {
    int threads;
    const char *kernels; // "avx512", "avx2" or "portable"; NULL for the best that the processor has
    bool openblas;       // use OpenBLAS for products, as the portable kernels always do
} CpuOptions;

// Takes the other options from LOCKSTEP_CPU_KERNELS and LOCKSTEP_CPU_OPENBLAS=1.
// `available_memory` reports all that the host has free, however many ranks share it.
Backend *cpu_backend_open(int threads, Error *error);
Backend *cpu_backend_open_with(CpuOptions options, Error *error);
// Whether these kernels exist and this processor can run them.
bool cpu_has_kernels(const char *name);
