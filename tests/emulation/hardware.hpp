// Takes the place of nvcc's built-ins and of runtime/device/cuda/hardware.cuh, so that the host's compiler builds the
// kernels.
#pragma once

#include <math.h>
#include <string.h>

#include "runtime/device/cuda/element.h"
#include "tests/emulation/device.h"

#define HAS_FLASH_INSTRUCTIONS 1

#undef __launch_bounds__
#define __launch_bounds__(...)
// Left to the compiler, which under the sanitizers is much quicker that way.
#undef __forceinline__
#define __forceinline__ inline

#define threadIdx (emulated_thread->thread)
#define blockIdx (emulated_thread->block)
#define blockDim (emulated_thread->threads)
#define gridDim (emulated_thread->blocks)

template <class... Parameters> struct KernelArguments {
    template <class Kernel, class... Earlier> void call(Kernel kernel, const Earlier &...earlier) const {
        kernel(earlier...);
    }
};

template <class First, class... Rest> struct KernelArguments<First, Rest...> {
    First first;
    KernelArguments<Rest...> rest;

    template <class Kernel, class... Earlier> void call(Kernel kernel, const Earlier &...earlier) const {
        rest.call(kernel, earlier..., first);
    }
};

template <class... Parameters>
static void start_kernel(void (*kernel)(Parameters...), dim3 blocks, int threads, size_t shared_bytes,
                         cudaStream_t stream, Parameters... arguments) {
    // The kernel's address is kept inverted, so as not to look like a host pointer among the arguments.
    struct Call {
        KernelArguments<Parameters...> arguments;
        uintptr_t inverted_kernel;
    };
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
    Call call = {{arguments...}, ~uintptr_t(kernel)};
#pragma GCC diagnostic pop
    __builtin_clear_padding(&call);
    auto invoke = [](const void *copy) {
        const Call *stored = static_cast<const Call *>(copy);
        stored->arguments.call(reinterpret_cast<void (*)(Parameters...)>(~stored->inverted_kernel));
    };
    emulation_launch((const void *)kernel, blocks, threads, shared_bytes, stream, invoke, &call, sizeof call);
}

template <class T> static T *shared_memory() {
    return static_cast<T *>(emulated_thread->shared);
}

// Arithmetic

static inline int min(int a, int b) {
    return a < b ? a : b;
}

static inline int max(int a, int b) {
    return a > b ? a : b;
}

static inline float __uint_as_float(uint32_t bits) {
    return __builtin_bit_cast(float, bits);
}

static inline uint32_t __float_as_uint(float value) {
    return __builtin_bit_cast(uint32_t, value);
}

static inline float __fmul_rn(float a, float b) {
    return a * b;
}

// The hardware's approximations are good to about two units in the last place, and flush tiny results to zero.
static inline float approximately(float exact) {
    return isnormal(exact) ? __uint_as_float(__float_as_uint(exact) & ~1U) : fabsf(exact) < 1 ? 0 : exact;
}

static inline float rsqrtf(float x) {
    return approximately(1 / sqrtf(x));
}

static inline float fast_exp2(float x) {
    return approximately(exp2f(x));
}

static inline float fast_reciprocal(float x) {
    return approximately(1 / x);
}

static inline uint32_t pack_pair(Bf16, float first, float second) {
    return emulation_to_bf16(first) | uint32_t(emulation_to_bf16(second)) << 16;
}

static inline uint32_t pack_pair(F16, float first, float second) {
    return emulation_to_f16(first) | uint32_t(emulation_to_f16(second)) << 16;
}

static inline float2 unpack_pair(Bf16, uint32_t pair) {
    return {emulation_from_bf16(uint16_t(pair)), emulation_from_bf16(uint16_t(pair >> 16))};
}

static inline float2 unpack_pair(F16, uint32_t pair) {
    return {emulation_from_f16(uint16_t(pair)), emulation_from_f16(uint16_t(pair >> 16))};
}

// Working together. The caller's line tells one place in a kernel from another.

static inline void __syncthreads(int line = __builtin_LINE()) {
    emulation_barrier(line);
}

static inline void __syncwarp(int line = __builtin_LINE()) {
    emulation_converge(nullptr, nullptr, line);
}

static inline uint32_t __shfl_xor_sync(unsigned lanes, uint32_t value, int distance, int line = __builtin_LINE()) {
    if (lanes != 0xffffffffU)
        emulation_violation("only shuffles of a whole warp are emulated");
    ShuffleOperands operands = {value, 0, distance};
    emulation_converge(emulation_shuffle_xor, &operands, line);
    return operands.result;
}

template <int BYTES> static inline void copy_async(void *to, const void *from, bool present) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    emulation_copy_async(to, from, BYTES, present);
}

static inline void wait_for_copies() {
    emulation_wait_for_copies();
}

static inline void load_matrices(uint32_t (&pairs)[4], const void *row, int line = __builtin_LINE()) {
    LoadMatricesOperands operands = {pairs, row};
    emulation_converge(emulation_load_matrices, &operands, line);
}

static inline void load_matrices_transposed(uint32_t (&pairs)[4], const void *row, int line = __builtin_LINE()) {
    LoadMatricesOperands operands = {pairs, row};
    emulation_converge(emulation_load_matrices_transposed, &operands, line);
}

static inline void mma(Bf16, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                       int line = __builtin_LINE()) {
    MmaOperands operands = {c, {a[0], a[1], a[2], a[3]}, {b0, b1}};
    emulation_converge(emulation_mma_bf16, &operands, line);
}

static inline void mma(F16, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                       int line = __builtin_LINE()) {
    MmaOperands operands = {c, {a[0], a[1], a[2], a[3]}, {b0, b1}};
    emulation_converge(emulation_mma_f16, &operands, line);
}
