#include "runtime/device/cpu/cpu_backend.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/host.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/openblas.h"
#include "runtime/device/pages.h"
#include "runtime/device/processor.h"

enum { COPY_BLOCK = 256 << 10 };

typedef struct {
    char *to;
    const char *from; // NULL for zeros
    size_t bytes;
} Copy;

static void copy_blocks(const void *context, Span span) {
    const Copy *op = context;
    size_t first = (size_t)span.first * COPY_BLOCK;
    size_t bytes = (size_t)min_i64(span.end * COPY_BLOCK, (int64_t)op->bytes) - first;
    if (op->from)
        memcpy(op->to + first, op->from + first, bytes);
    else
        memset(op->to + first, 0, bytes);
}

static void copy(Backend *backend, void *to, const void *from, size_t bytes) {
    if (to != from)
        cpu_run(backend, copy_blocks, &(Copy){to, from, bytes}, divide_up((int64_t)bytes, COPY_BLOCK),
                COPY_BLOCK / sizeof(float));
}

static void zero(Backend *backend, void *memory, size_t bytes) {
    copy(backend, memory, NULL, bytes);
}

// Operations finish before they return, and none can fail.
static bool synchronize(Backend *backend, Error *error) {
    (void)backend, (void)error;
    return true;
}

static bool download(Backend *backend, void *to, const void *from, size_t bytes, Error *error) {
    copy(backend, to, from, bytes);
    return synchronize(backend, error);
}

static void *allocate(Backend *backend, size_t bytes) {
    (void)backend;
    return pages_allocate(bytes);
}

static void release(Backend *backend, void *memory, size_t bytes) {
    (void)backend;
    pages_release(memory, bytes);
}

static int64_t available_memory(Backend *backend) {
    (void)backend;
    return host_available_memory();
}

static void matmul(Backend *backend, const Matmul *op) {
    const Cpu *cpu = cpu_of(backend);
    if (backend->bf16_products)
        cpu_bf16_matmul(backend, cpu->bf16_unit, op);
    else
        cpu->fp32_matmul(backend, op);
}

static void keep_to_fp32(Backend *backend) {
    Cpu *cpu = cpu_of(backend);
    if (cpu->bf16_shared)
        pages_release(cpu->bf16_shared, CPU_BF16_SHARED_BYTES);
    cpu->bf16_shared = NULL;
    cpu_profile_set_bf16(backend, false);
}

bool cpu_backend_try_bf16(Backend *backend, Bf16Unit unit, Bf16Verdict *verdict, Error *error) {
    Cpu *cpu = cpu_of(backend);
    keep_to_fp32(backend);
    cpu->bf16_unit = unit;
    cpu->bf16_shared = pages_allocate(CPU_BF16_SHARED_BYTES);
    bool checked = cpu->bf16_shared ? bf16_check(backend, unit, verdict, error) : fail_memory(error);
    if (checked && verdict->passed)
        cpu_profile_set_bf16(backend, true);
    else
        keep_to_fp32(backend);
    return checked;
}

static void close_backend(Backend *backend) {
    keep_to_fp32(backend);
    thread_pool_close(cpu_of(backend)->pool);
    free(backend);
}

// The named kernels, or the best without a name. NULL if the processor or the operating system lacks them.
static const BackendOps *find_kernels(const char *name) {
#ifdef __x86_64__
    Processor has = processor_inspect();
    if (has.avx512 && (!name || strcmp(name, "avx512") == 0))
        return &cpu_avx512_operations;
    if (has.avx2 && (!name || strcmp(name, "avx2") == 0))
        return &cpu_avx2_operations;
#endif
    return !name || strcmp(name, "portable") == 0 ? &cpu_portable_operations : NULL;
}

bool cpu_has_kernels(const char *name) {
    return find_kernels(name) != NULL;
}

static bool set_up(Cpu *cpu, CpuOptions options, Error *error) {
    const BackendOps *kernels = find_kernels(options.kernels);
    if (!kernels)
        return fail(error, ERROR_DEVICE_FAILED,
                    "this processor has no \"%s\" kernels; LOCKSTEP_CPU_KERNELS takes avx512, avx2 or portable",
                    options.kernels);
    cpu->threads = (int)max_i64(options.threads, 1);
    cpu->ops = *kernels;
    cpu->ops.close = close_backend;
    cpu->ops.keep_to_fp32 = keep_to_fp32;
    cpu->ops.matmul = matmul;
    cpu->fp32_matmul = kernels->matmul;
    cpu->ops.allocate = allocate;
    cpu->ops.release = release;
    cpu->ops.available_memory = available_memory;
    cpu->ops.upload = cpu->ops.copy = copy;
    cpu->ops.download = download;
    cpu->ops.synchronize = synchronize;
    cpu->ops.zero = zero;
    int64_t scratch_bytes = CPU_SCRATCH_BYTES;
    if (options.openblas || kernels == &cpu_portable_operations) {
        if (!openblas_load(error))
            return false;
        cpu->fp32_matmul = openblas_matmul;
        cpu->threads = (int)min_i64(cpu->threads, OPENBLAS_MOST_CALLERS);
        scratch_bytes = OPENBLAS_SCRATCH_BYTES;
    }
    cpu->backend = cpu_profile(cpu->threads, scratch_bytes);
    cpu->backend.ops = &cpu->ops;
    cpu->pool = thread_pool_open(cpu->threads, (size_t)scratch_bytes, error);
    return cpu->pool != NULL;
}

Backend *cpu_backend_open_with(CpuOptions options, Error *error) {
    Cpu *cpu = calloc(1, sizeof *cpu);
    if (cpu ? set_up(cpu, options, error) : fail_memory(error))
        return &cpu->backend;
    free(cpu);
    return NULL;
}

Backend *cpu_backend_open(int threads, Error *error) {
    const char *kernels = getenv("LOCKSTEP_CPU_KERNELS"), *openblas = getenv("LOCKSTEP_CPU_OPENBLAS");
    return cpu_backend_open_with((CpuOptions){.threads = threads,
                                              .kernels = kernels && *kernels ? kernels : NULL,
                                              .openblas = openblas && strcmp(openblas, "1") == 0},
                                 error);
}
