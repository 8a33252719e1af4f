// What the emulation's own parts, and the kernels' view of it, share.
#pragma once

#include "tests/emulation/emulation.h"

#ifdef __cplusplus
extern "C" {
#endif

// machine.c

enum { MOST_EMULATED_GPUS = 16 };

int64_t emulation_setting(const char *name, int64_t fallback);
// The current device's number on the machine, whatever CUDA_VISIBLE_DEVICES calls it.
int emulation_current_gpu(void);
// The most shared memory that a block may ask for.
size_t emulation_shared_limit(void);
// Every call of the runtime returns through this, so that cudaGetLastError sees it. A fatal error takes precedence.
cudaError_t emulation_result(cudaError_t status);
// An error that ends the process's use of the device, as a kernel's fault does.
void emulation_fail_fatally(cudaError_t status);
bool emulation_has_failed(void);

// memory.c

// Whether the value is the address of something on the host.
bool emulation_is_host_address(uintptr_t value);
// A violation, which names `what`, unless the range is device memory.
void emulation_require_device_memory(const void *memory, size_t bytes, const char *what);

// streams.c

// Blocks until every stream is empty, as the calls that synchronize with the device do.
void emulation_drain(void);
// Call before each launch, with any number that tells its kernel from others.
void emulation_load_kernel(uint64_t identity);
// The same as emulation_enqueue, but counted as a launch and subject to the faults of launches.
void emulation_enqueue_launch(cudaStream_t stream, EmulatedWork work, const void *arguments, size_t argument_bytes);

// kernels.c

// `invoke` calls the kernel with a copy of `arguments`, whose padding must be zero.
void emulation_launch(const void *kernel, dim3 blocks, int threads, size_t shared_bytes, cudaStream_t stream,
                      void (*invoke)(const void *arguments), const void *arguments, size_t argument_bytes);

// threads.c

typedef struct {
    uint3 thread, block;
    dim3 threads, blocks;
    void *shared;
    size_t shared_bytes;
} EmulatedThread;

// The thread that is running.
extern const EmulatedThread *emulated_thread;

// Runs every thread of one block. `place` has all but `thread` filled in. Threads take turns in rising or falling
// order.
void emulation_run_block(EmulatedThread place, bool falling, void (*invoke)(const void *), const void *arguments);
void emulation_barrier(int line);
// Waits for the whole warp to reach this line. Then `instruction` runs once, on the operands of all 32 lanes.
typedef void (*WarpInstruction)(void *const operands[32]);
void emulation_converge(WarpInstruction instruction, void *operands, int line);
void emulation_copy_async(void *to, const void *from, size_t bytes, bool present);
void emulation_wait_for_copies(void);
void emulation_require_shared(const void *address, size_t bytes, const char *instruction);

// instructions.c, each as the PTX manual defines it

typedef struct {
    uint32_t value, result;
    int distance;
} ShuffleOperands;

typedef struct {
    uint32_t *pairs;
    const void *row;
} LoadMatricesOperands;

typedef struct {
    float *c;
    uint32_t a[4], b[2];
} MmaOperands;

void emulation_shuffle_xor(void *const operands[32]);
void emulation_load_matrices(void *const operands[32]);
void emulation_load_matrices_transposed(void *const operands[32]);
void emulation_mma_bf16(void *const operands[32]);
void emulation_mma_f16(void *const operands[32]);

// Conversions written apart from the product's, so that each checks the other.
float emulation_from_bf16(uint16_t bits);
float emulation_from_f16(uint16_t bits);
uint16_t emulation_to_bf16(float value);
uint16_t emulation_to_f16(float value);

#ifdef __cplusplus
}
#endif
