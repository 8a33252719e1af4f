// Everything that only nvcc can compile. The emulation in the tests has its own version of this file and no other.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "runtime/device/cuda/element.h"

// Kernels that need capability 8.0 compile to nothing for older GPUs, and are not launched there.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define HAS_FLASH_INSTRUCTIONS 1
#else
#define HAS_FLASH_INSTRUCTIONS 0
#endif

template <class... Parameters>
static void start_kernel(void (*kernel)(Parameters...), dim3 blocks, int threads, size_t shared_bytes,
                         cudaStream_t stream, Parameters... arguments) {
    kernel<<<blocks, threads, shared_bytes, stream>>>(arguments...);
}

template <class T> static __device__ __forceinline__ T *shared_memory() {
    extern __shared__ uint4 block_memory[];
    return reinterpret_cast<T *>(block_memory);
}

static __device__ __forceinline__ float fast_exp2(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

static __device__ __forceinline__ float fast_reciprocal(float x) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

// A pair has its first element in the low half. The first argument only selects the type.
static __device__ __forceinline__ uint32_t pack_pair(Bf16, float first, float second) {
    __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
    return pair.x | uint32_t(pair.y) << 16;
}

static __device__ __forceinline__ uint32_t pack_pair(F16, float first, float second) {
    __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | uint32_t(pair.y) << 16;
}

static __device__ __forceinline__ float2 unpack_pair(Bf16, uint32_t pair) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
}

static __device__ __forceinline__ float2 unpack_pair(F16, uint32_t pair) {
    return {__half2float(__ushort_as_half(uint16_t(pair))), __half2float(__ushort_as_half(uint16_t(pair >> 16)))};
}

#if HAS_FLASH_INSTRUCTIONS

static __device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory, or to write zeros if they are not `present`.
// Only the largest size can bypass the first-level cache.
template <int BYTES> static __device__ __forceinline__ void copy_async(void *to, const void *from, bool present) {
    uint32_t shared = shared_address(to), source_bytes = present ? BYTES : 0;
    size_t global = __cvta_generic_to_global(from);
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :
                     : "r"(shared), "l"(global), "r"(source_bytes)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                     :
                     : "r"(shared), "l"(global), "n"(BYTES), "r"(source_bytes)
                     : "memory");
}

// Waits for this thread's own copies. Other threads see them after a barrier.
static __device__ __forceinline__ void wait_for_copies() {
    asm volatile("cp.async.wait_all;" : : : "memory");
}

// Loads four 8 x 8 matrices of 16-bit elements. Lane l gives the address of row l % 8 of matrix l / 8, and receives
// from each matrix the pair at row l / 4, columns 2 * (l % 4) and the next.
static __device__ __forceinline__ void load_matrices(uint32_t (&pairs)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// The same, with each matrix transposed.
static __device__ __forceinline__ void load_matrices_transposed(uint32_t (&pairs)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// c[16, 8] += a[16, 16] * b[16, 8] over a warp. With g = lane / 4 and t = 2 * (lane % 4), a lane holds
//   of a, the pairs along a row from (g, t), (g + 8, t), (g, t + 8) and (g + 8, t + 8)
//   of b, the pairs down a column from (t, g) and (t + 8, g)
//   of c, the elements (g, t), (g, t + 1), (g + 8, t) and (g + 8, t + 1)
static __device__ __forceinline__ void mma(Bf16, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

static __device__ __forceinline__ void mma(F16, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif
