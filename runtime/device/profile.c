#include "runtime/device/profile.h"

// Each slice of the head reads all its weights again, so slices are as tall as a usual micro-batch.
Backend cpu_profile(int threads, int64_t scratch_bytes_per_thread) {
    return (Backend){.device = "cpu",
                     .dtype = DTYPE_F32,
                     .host_memory = true,
                     .head_rows = 512,
                     .scratch_bytes = threads * scratch_bytes_per_thread + CPU_PARTIAL_SUMS * (int64_t)sizeof(double)};
}

void cpu_profile_set_bf16(Backend *profile, bool bf16_products) {
    profile->scratch_bytes += (bf16_products - profile->bf16_products) * CPU_BF16_SHARED_BYTES;
    profile->bf16_products = bf16_products;
}

// Each slice of the head reads and writes the head's whole gradient, so slices are long where memory allows.
Backend cuda_profile(DType dtype, bool tf32, int64_t memory_bytes) {
    return (Backend){.device = "cuda",
                     .dtype = dtype,
                     .tf32 = tf32,
                     .head_rows = memory_bytes >= (int64_t)30 << 30 ? 4096 : 1024,
                     .scratch_bytes = KERNEL_SCRATCH_BYTES};
}
