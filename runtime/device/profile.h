// What each kind of device is like. These back ends have no operations: a real one starts from its profile, and a dry
// run sizes memory with it.
#pragma once

#include "runtime/device/backend.h"

enum { CPU_SCRATCH_BYTES = 2 << 20, CPU_PARTIAL_SUMS = 1 << 15, KERNEL_SCRATCH_BYTES = 32 << 20 };
enum { CPU_BF16_SHARED_BYTES = 2 << 20 }; // for all threads together

Backend cpu_profile(int threads, int64_t scratch_bytes_per_thread);
// Gives a CPU's profile products in bf16, or takes them away.
void cpu_profile_set_bf16(Backend *profile, bool bf16_products);
Backend cuda_profile(DType dtype, bool tf32, int64_t memory_bytes);
