// The CPU back end's state, for the files that implement it.
#pragma once

#include "runtime/device/bf16_units.h"
#include "runtime/device/cpu/base/thread_pool.h"
#include "runtime/device/profile.h"

typedef struct {
    Backend backend;
    BackendOps ops;
    ThreadPool *pool;
    int threads;
    void (*fp32_matmul)(Backend *backend, const Matmul *op);
    Bf16Unit bf16_unit; // this and the memory only with `bf16_products`
    void *bf16_shared;  // CPU_BF16_SHARED_BYTES
    // A reduction cuts its input by size alone, sums each piece into here, and then adds the pieces in order.
    union {
        double partial_sums[CPU_PARTIAL_SUMS];
        float partial_products[2 * CPU_PARTIAL_SUMS];
    };
} Cpu;

static inline Cpu *cpu_of(Backend *backend) {
    return (Cpu *)backend;
}

static inline void cpu_run(Backend *backend, SpanTask *task, const void *context, int64_t count, int64_t item_cost) {
    thread_pool_run(cpu_of(backend)->pool, task, context, count, item_cost);
}

// The operations that compute: kernels/operations.h, built once for each instruction set.
extern const BackendOps cpu_avx512_operations, cpu_avx2_operations, cpu_portable_operations;
// The product on a unit that is enabled: bf16/product.h. It needs `bf16_shared`.
void cpu_bf16_matmul(Backend *backend, Bf16Unit unit, const Matmul *op);
