// The CPU back end. It opens in fp32, and its results do not depend on the number of threads.
#pragma once

#include "runtime/device/backend.h"
#include "runtime/device/cpu/bf16_check.h"

typedef struct {
    int threads;
    const char *kernels; // "avx512", "avx2" or "portable"; NULL for the best that the processor has
    bool openblas;       // use OpenBLAS for products, as the portable kernels always do
} CpuOptions;

// Takes the other options from LOCKSTEP_CPU_KERNELS and LOCKSTEP_CPU_OPENBLAS=1.
// `available_memory` reports all that the host has free, however many ranks share it.
Backend *cpu_backend_open(int threads, Error *error);
Backend *cpu_backend_open_with(CpuOptions options, Error *error);
// Checks an enabled unit, and if it passes gives the back end `bf16_products` on it. False only if it could not check.
bool cpu_backend_try_bf16(Backend *backend, Bf16Unit unit, Bf16Verdict *verdict, Error *error);
// Whether these kernels exist and this processor can run them.
bool cpu_has_kernels(const char *name);
