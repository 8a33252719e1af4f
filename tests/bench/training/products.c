// Usage: bench-products [THREADS [NAME | peak | bf16]]
// 0 threads means all cores.
// Times the matrix products of a training step, with Lockstep's kernels, with OpenBLAS and in bf16, in turns.
// `peak` prints only the GFLOP/s of multiply-adds that touch no memory, and `bf16` only the name of any unit for it.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/host.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/cpu_backend.h"

enum { ROUNDS = 9, CHAINS = 12, CHAIN_LENGTH = 100000, WEIGHTS = 128 << 20, ACTIVATIONS = 32 << 20 };

// With one thread, processor time is the same measure and minds a busy machine less.
static clockid_t timer = CLOCK_MONOTONIC;
static volatile float opaque = 0.5F;

// The body of a function that runs independent chains of multiply-adds, and returns how many operations that was.
#define RUN_CHAINS(Vector, multiply_add)                                                                               \
    Vector sums[CHAINS], total = {0}, factor = total + opaque;                                                         \
    for (int i = 0; i < CHAINS; i++)                                                                                   \
        sums[i] = total + opaque;                                                                                      \
    for (int step = 0; step < CHAIN_LENGTH; step++)                                                                    \
        _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = multiply_add(sums[i], factor, factor);     \
    _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) total += sums[i];                                        \
    return total[0] > 0 ? (int)(2 * sizeof(Vector) / sizeof(float)) * CHAINS * CHAIN_LENGTH : 0

typedef float Four __attribute__((vector_size(16)));

static inline Four multiply_then_add(Four a, Four b, Four c) {
    return a * b + c;
}

static int portable_chains(void) {
    RUN_CHAINS(Four, multiply_then_add);
}

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static int avx2_chains(void) {
    RUN_CHAINS(__m256, _mm256_fmadd_ps);
}

__attribute__((target("avx512f"))) static int avx512_chains(void) {
    RUN_CHAINS(__m512, _mm512_fmadd_ps);
}
#endif

static void run_chains(const void *context, Span span) {
    int (*chains)(void) = portable_chains;
#ifdef __x86_64__
    chains = cpu_has_kernels("avx512") ? avx512_chains : cpu_has_kernels("avx2") ? avx2_chains : chains;
#endif
    _Atomic int64_t *operations = (_Atomic int64_t *)context;
    for (int64_t i = span.first; i < span.end; i++)
        *operations += chains();
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double values[ROUNDS]) {
    qsort(values, ROUNDS, sizeof *values, compare_doubles);
    return values[ROUNDS / 2];
}

static double time_chains(Backend *backend) {
    _Atomic int64_t operations = 0;
    double start = clock_seconds(timer);
    cpu_run(backend, run_chains, (const void *)&operations, 40 * cpu_of(backend)->threads, CHAIN_LENGTH);
    return 1e-9 * (double)operations / (clock_seconds(timer) - start);
}

typedef struct {
    const char *name;
    int m, n, k;
    bool transpose_a, transpose_b;
    bool accumulate;
} Shape;

static const Shape shapes[] = {
    {"GPT-2 MLP forward", 512, 3072, 768, false, false, false},
    {"GPT-2 MLP input gradient", 512, 768, 3072, false, true, false},
    {"GPT-2 MLP weight gradient", 768, 3072, 512, true, false, true},
    {"GPT-2 projection forward", 512, 768, 768, false, false, false},
    {"GPT-2 head forward", 508, 50304, 768, false, true, false},
    {"GPT-2 head input gradient", 508, 768, 50304, false, false, false},
    {"GPT-2 head weight gradient", 50304, 768, 508, true, false, true},
    {"SmolLM2 MLP forward", 230, 3072, 576, false, true, false},
    {"SmolLM2 MLP input gradient", 230, 576, 3072, false, false, false},
    {"LoRA down", 512, 12, 768, false, true, false},
    {"LoRA up", 512, 2304, 12, false, true, true},
    {"LoRA up gradient", 2304, 12, 512, true, false, true},
    {"LoRA down gradient", 12, 768, 512, true, false, true},
};

typedef struct {
    float *weights, *a, *other;
    int64_t next_weight;
} Operands;

// As in a step, a product's weights (or their gradient) come from memory and its activations from the cache.
static double time_product(Backend *backend, const Shape *shape, Operands *operands) {
    double operations = 2.0 * shape->m * shape->n * shape->k, start = clock_seconds(timer);
    int64_t size = (int64_t)shape->n * (shape->transpose_a ? shape->m : shape->k);
    int repeats = (int)ceil(1e9 / operations);
    for (int i = 0; i < repeats; i++, operands->next_weight += round_up(size, 64)) {
        if (operands->next_weight + size > WEIGHTS)
            operands->next_weight = 0;
        float *weights = operands->weights + operands->next_weight;
        backend->ops->matmul(backend, &(Matmul){.out = shape->transpose_a ? weights : operands->other,
                                                .a = operands->a,
                                                .b = shape->transpose_a ? operands->other : weights,
                                                .m = shape->m,
                                                .n = shape->n,
                                                .k = shape->k,
                                                .out_stride = shape->n,
                                                .a_stride = shape->transpose_a ? shape->m : shape->k,
                                                .b_stride = shape->transpose_b ? shape->k : shape->n,
                                                .transpose_a = shape->transpose_a,
                                                .transpose_b = shape->transpose_b,
                                                .accumulate = shape->accumulate,
                                                .alpha = 1e-3F});
    }
    return 1e-9 * operations * repeats / (clock_seconds(timer) - start);
}

static float *random_floats(Backend *backend, int64_t count) {
    float *values = backend->ops->allocate(backend, (size_t)count * sizeof *values);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = 0x1p-32F * (float)random_bits(1, (uint32_t)i) - 0.5F;
    return values;
}

// `bf16` is optional.
static bool print_table(Backend *own, Backend *openblas, Backend *bf16, const char *filter, Error *error) {
    Operands operands = {random_floats(own, WEIGHTS), random_floats(own, ACTIVATIONS), random_floats(own, ACTIVATIONS),
                         0};
    if (!operands.weights || !operands.a || !operands.other)
        return fail_memory(error);
    printf("| Product | m x n x k | Lockstep, GFLOP/s | OpenBLAS | Ratio | Share of peak | In bf16 "
           "|\n|---|---|---|---|---|---|---|\n");
    for (const Shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        if (!strstr(shape->name, filter))
            continue;
        double ours[ROUNDS], theirs[ROUNDS], peaks[ROUNDS], rounded[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            ours[round] = time_product(own, shape, &operands);
            theirs[round] = time_product(openblas, shape, &operands);
            rounded[round] = bf16 ? time_product(bf16, shape, &operands) : 0;
            peaks[round] = time_chains(own);
        }
        printf("| %s | %d x %d x %d | %.0f | %.0f | %.2f | %.0f%% | ", shape->name, shape->m, shape->n, shape->k,
               median(ours), median(theirs), median(ours) / median(theirs), 100 * median(ours) / median(peaks));
        if (bf16)
            printf("%.0f |\n", median(rounded));
        else
            puts("Not on this processor |");
    }
    return true;
}

// Leaves `*backend` NULL where a job would find no unit.
static bool open_in_bf16(int threads, Backend **backend, Error *error) {
    Bf16Units units;
    Bf16Verdict verdict;
    if (!bf16_units_choose(&units, error))
        return false;
    if (units.count == 0)
        return true;
    return (*backend = cpu_backend_open(threads, error)) &&
           cpu_backend_try_bf16(*backend, units.best_first[0], &verdict, error) &&
           (verdict.passed || fail(error, ERROR_DEVICE_FAILED, "bf16 failed its check: %s", verdict.reason));
}

int main(int argc, char **argv) {
    int threads = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
    if (threads < 1)
        threads = host_cores();
    const char *filter = argc > 2 ? argv[2] : "";
    if (threads == 1)
        timer = CLOCK_THREAD_CPUTIME_ID;
    Error error;
    Backend *own = cpu_backend_open(threads, &error), *bf16 = NULL;
    if (own && strcmp(filter, "peak") == 0) {
        double peaks[ROUNDS];
        for (int round = 0; round < ROUNDS; round++)
            peaks[round] = time_chains(own);
        printf("%.1f\n", median(peaks));
        return 0;
    }
    if (own && !open_in_bf16(threads, &bf16, &error))
        own = NULL;
    if (own && strcmp(filter, "bf16") == 0) {
        if (bf16)
            puts(bf16_unit_name(cpu_of(bf16)->bf16_unit));
        return 0;
    }
    Backend *openblas = own ? cpu_backend_open_with((CpuOptions){.threads = threads, .openblas = true}, &error) : NULL;
    if (openblas && print_table(own, openblas, bf16, filter, &error))
        return 0;
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
