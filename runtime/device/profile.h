// What each kind of device is like. These back ends have no operations: a real one starts from its profile, and a dry
// run sizes memory with it.
#pragma once

#include "runtime/device/backend.h"

enum { CPU_SCRATCH_BYTES = 2 << 20, CPU_PARTIAL_SUMS = 1 << 15, KERNEL_SCRATCH_BYTES = 32 << 20 };

Backend cpu_profile(int threads, int64_t scratch_bytes_per_thread);
Backend cuda_profile(DType dtype, bool tf32, int64_t memory_bytes);
