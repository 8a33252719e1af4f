// The runtime's double: launches. Blocks run one at a time.
#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulation/device.h"

enum { MOST_ARGUMENT_BYTES = 512, MOST_LARGE_KERNELS = 64, SHARED_WITHOUT_ASKING = 48 << 10 };

typedef struct {
    EmulatedThread place;
    void (*invoke)(const void *arguments);
    alignas(max_align_t) char arguments[MOST_ARGUMENT_BYTES];
} Launch;

typedef struct {
    const void *kernel;
    size_t shared_bytes;
} Allowance;

static Allowance *allowance_of(const void *kernel) {
    static Allowance allowances[MOST_LARGE_KERNELS];
    for (Allowance *entry = allowances; entry < allowances + MOST_LARGE_KERNELS; entry++)
        if (!entry->kernel || entry->kernel == kernel)
            return entry;
    emulation_violation("more than %d kernels have asked for shared memory", MOST_LARGE_KERNELS);
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize || (size_t)value > emulation_shared_limit())
        return emulation_result(cudaErrorInvalidValue);
    *allowance_of(func) = (Allowance){func, value};
    return emulation_result(cudaSuccess);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    (void)func;
    int64_t capability = emulation_setting("EMULATED_CAPABILITY", 90), built_for;
    if (!emulation_fault("built_for", &built_for))
        built_for = capability;
    *attr = (struct cudaFuncAttributes){.ptxVersion = built_for < 80 ? 75 : 80};
    return emulation_result(built_for > capability ? cudaErrorNoKernelImageForDevice : cudaSuccess);
}

// The order of blocks, and of threads within them, changes all the time: no result may depend on it.
static bool run_grid(void *arguments) {
    static unsigned grids;
    Launch *launch = arguments;
    EmulatedThread place = launch->place;
    uint64_t across = place.blocks.x, down = place.blocks.y, count = across * down * place.blocks.z;
    grids++;
    emulated_counts.blocks += (int64_t)count;
    place.shared = place.shared_bytes ? malloc(place.shared_bytes) : NULL;
    for (uint64_t turn = 0; turn < count; turn++) {
        uint64_t block = grids & 2 ? count - 1 - turn : turn;
        place.block = (uint3){block % across, block / across % down, block / across / down};
        if (place.shared)
            memset(place.shared, 0xff, place.shared_bytes);
        emulation_run_block(place, (grids + turn) & 1, launch->invoke, launch->arguments);
    }
    free(place.shared);
    return true;
}

static void refuse_host_pointers(const char *arguments, size_t bytes) {
    for (size_t offset = 0; offset + sizeof(uintptr_t) <= bytes; offset += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, arguments + offset, sizeof word);
        if (emulation_is_host_address(word))
            emulation_violation("a kernel was given a host pointer, at byte %zu of its arguments", offset);
    }
}

static cudaError_t check_launch(const void *kernel, dim3 blocks, int threads, size_t shared_bytes) {
    if (blocks.x - 1 >= INT_MAX || blocks.y - 1 >= 65535 || blocks.z - 1 >= 65535 || threads < 1 || threads > 1024)
        return cudaErrorInvalidConfiguration;
    int64_t limit;
    if (emulation_fault("shared_memory", &limit) && (int64_t)shared_bytes > limit)
        return cudaErrorInvalidValue;
    bool allowed = shared_bytes <= SHARED_WITHOUT_ASKING || shared_bytes <= allowance_of(kernel)->shared_bytes;
    return allowed ? cudaSuccess : cudaErrorInvalidValue;
}

void emulation_launch(const void *kernel, dim3 blocks, int threads, size_t shared_bytes, cudaStream_t stream,
                      void (*invoke)(const void *arguments), const void *arguments, size_t argument_bytes) {
    if (emulation_result(check_launch(kernel, blocks, threads, shared_bytes)) != cudaSuccess)
        return;
    if (argument_bytes > MOST_ARGUMENT_BYTES || threads % 32 != 0)
        emulation_violation("only whole warps, and %d bytes of arguments, are emulated", MOST_ARGUMENT_BYTES);
    refuse_host_pointers(arguments, argument_bytes);
    Launch launch = {.place = {.threads = {threads, 1, 1}, .blocks = blocks, .shared_bytes = shared_bytes},
                     .invoke = invoke};
    memcpy(launch.arguments, arguments, argument_bytes);
    emulation_load_kernel((uintptr_t)kernel);
    emulation_enqueue_launch(stream, run_grid, &launch, sizeof launch);
}
