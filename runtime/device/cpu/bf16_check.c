#include "runtime/device/cpu/bf16_check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/random.h"
#include "runtime/device/cpu/base/cpu.h"

// Each spans whole squares of the kernels and ends within one, and the depth ends within a pair.
enum { M = 57, N = 83, K = 101 };

typedef struct {
    float a[M * K], b[K * N], out[M * N];
} TrialMatrices;

// The product in fp32 is given factors that are already rounded, so the two differ only in the order of their sums.
typedef struct {
    TrialMatrices bf16, fp32;
} ProductTrial;

static void fill(float *exact, float *rounded, uint32_t count, uint64_t key) {
    for (uint32_t i = 0; i < count; i++) {
        uint16_t bits;
        exact[i] = (float)random_bits(key, i) * 0x1p-31F - 1;
        dtype_from_floats(&bits, DTYPE_BF16, &exact[i], 1);
        dtype_to_floats(&rounded[i], &bits, DTYPE_BF16, 1);
    }
}

static Matmul pose(TrialMatrices *matrices, bool transpose_a, bool transpose_b) {
    return (Matmul){.out = matrices->out,
                    .a = matrices->a,
                    .b = matrices->b,
                    .m = M,
                    .n = N,
                    .k = K,
                    .out_stride = N,
                    .a_stride = transpose_a ? M : K,
                    .b_stride = transpose_b ? K : N,
                    .transpose_a = transpose_a,
                    .transpose_b = transpose_b,
                    .accumulate = transpose_a || transpose_b,
                    .alpha = 0.75F};
}

// The four ways to store the factors add into one output, so that one comparison covers them.
static void multiply(Backend *backend, Bf16Unit unit, ProductTrial *trial) {
    fill(trial->bf16.a, trial->fp32.a, M * K, random_derive(0, 1));
    fill(trial->bf16.b, trial->fp32.b, K * N, random_derive(0, 2));
    for (int layout = 0; layout < 4; layout++) {
        Matmul in_bf16 = pose(&trial->bf16, layout & 1, layout & 2);
        Matmul in_fp32 = pose(&trial->fp32, layout & 1, layout & 2);
        cpu_bf16_matmul(backend, unit, &in_bf16);
        backend->ops->matmul(backend, &in_fp32);
    }
}

// Another order of sums moves a value by about 2^-22 of the largest, and another rounding of the factors by 2^-9.
static void judge(const ProductTrial *trial, Bf16Verdict *verdict) {
    const float tolerance = 0x1p-15F;
    float difference = 0, largest = 0;
    for (int i = 0; i < M * N; i++) {
        float own = fabsf(trial->bf16.out[i] - trial->fp32.out[i]);
        difference = isnan(own) || own > difference ? own : difference;
        largest = fmaxf(largest, fabsf(trial->fp32.out[i]));
    }
    *verdict = (Bf16Verdict){.passed = difference <= tolerance * largest};
    if (!verdict->passed)
        snprintf(verdict->reason, sizeof verdict->reason, "a product was off by %.2g of its largest value",
                 difference / largest);
}

bool bf16_check(Backend *backend, Bf16Unit unit, Bf16Verdict *verdict, Error *error) {
    ProductTrial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return fail_memory(error);
    multiply(backend, unit, trial);
    judge(trial, verdict);
    free(trial);
    return true;
}
