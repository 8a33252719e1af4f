// The runtime's double: memory and copies.
//
// Device memory is one mapping that has no access rights except while stream work runs. Within it, whatever is not
// allocated is poisoned for ASan, and freed addresses rest for a while before they are used again.
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "tests/emulation/device.h"

enum { MOST_BLOCKS = 4096, GAP_BYTES = 1 << 13, SOILED_BYTES = 1 << 18, RESTING_BYTES = 1 << 20 };
static const size_t ARENA_BYTES = (size_t)256 << 30;

typedef struct {
    char *start;
    size_t bytes;
    int gpu;
} Block;

typedef struct {
    Block blocks[MOST_BLOCKS];
    int count;
} Blocks;

static Blocks on_device, pinned;
static char *arena;
static size_t arena_used;
static bool is_open;
static struct sigaction earlier_action;

static bool in_arena(uintptr_t address) {
    return arena && address - (uintptr_t)arena < ARENA_BYTES;
}

// Returning repeats the access under the earlier handler, which prints where it was.
static void explain_fault(int signal, siginfo_t *fault, void *context) {
    (void)context;
    static const char message[] = "CUDA emulation: the host touched device memory\n";
    if (in_arena((uintptr_t)fault->si_addr) && !is_open && write(STDERR_FILENO, message, sizeof message - 1) < 0)
        abort();
    sigaction(signal, &earlier_action, NULL);
}

static void create_arena(void) {
    arena = mmap(NULL, ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (arena == MAP_FAILED)
        emulation_violation("there is no address space for device memory");
    struct sigaction action = {.sa_sigaction = explain_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, &earlier_action);
}

void emulation_open_memory(bool open) {
    if (open != is_open && arena && mprotect(arena, arena_used, open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
        emulation_violation("device memory could not be opened or closed");
    is_open = open;
}

static Block *find(Blocks *list, const void *memory, size_t bytes) {
    for (Block *block = list->blocks; block < list->blocks + list->count; block++) {
        uintptr_t offset = (uintptr_t)memory - (uintptr_t)block->start;
        if (offset < block->bytes && bytes <= block->bytes - offset)
            return block;
    }
    return NULL;
}

static void add(Blocks *list, char *start, size_t bytes) {
    if (list->count == MOST_BLOCKS)
        emulation_violation("more than %d allocations", MOST_BLOCKS);
    list->blocks[list->count++] = (Block){start, bytes, emulation_current_gpu()};
}

// Freeing waits for the device.
static Block take(Blocks *list, void *start, const char *call) {
    Block *found = find(list, start, 1);
    if (!found || found->start != start)
        emulation_violation("%s of an address that it did not allocate", call);
    emulation_drain();
    Block block = *found;
    *found = list->blocks[--list->count];
    return block;
}

bool emulation_is_device_memory(const void *memory, size_t bytes) {
    return find(&on_device, memory, bytes) != NULL;
}

void emulation_require_device_memory(const void *memory, size_t bytes, const char *what) {
    if (!emulation_is_device_memory(memory, bytes))
        emulation_violation("%s is not %zu bytes of device memory", what, bytes);
}

// Programs, heaps and stacks lie in the upper part of user space, where no pair of small integers points.
bool emulation_is_host_address(uintptr_t value) {
    unsigned char resident;
    void *page;
    uintptr_t page_start = value - value % (uintptr_t)getpagesize();
    memcpy(&page, &page_start, sizeof page);
    return value >> 44 >= 5 && value >> 48 == 0 && !in_arena(value) && mincore(page, 1, &resident) == 0;
}

static int64_t allocated_bytes(void) {
    int64_t bytes = 0;
    for (int i = 0, gpu = emulation_current_gpu(); i < on_device.count; i++)
        bytes += on_device.blocks[i].gpu == gpu ? (int64_t)on_device.blocks[i].bytes : 0;
    return bytes;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    int64_t taken;
    *total = emulation_setting("EMULATED_MEMORY", 1 << 30);
    *free = max_i64(0, (int64_t)*total - allocated_bytes() - (emulation_fault("memory_taken", &taken) ? taken : 0));
    return emulation_result(cudaSuccess);
}

static bool has_room(size_t bytes) {
    size_t free_bytes, total_bytes;
    int64_t limit;
    return cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess && bytes <= free_bytes &&
           !(emulation_fault("out_of_memory", &limit) && allocated_bytes() + (int64_t)bytes > limit);
}

// Opening and closing take time for every page in use, so the free end of the arena is taken back.
static void reclaim_addresses(void) {
    size_t needed = 0;
    for (const Block *block = on_device.blocks; block < on_device.blocks + on_device.count; block++)
        needed = max_i64((int64_t)needed, round_up(block->start + block->bytes - arena, GAP_BYTES));
    if (arena_used > needed + RESTING_BYTES)
        arena_used = needed;
}

// New memory starts with NaNs, and has no more than the promised alignment.
cudaError_t cudaMalloc(void **devPtr, size_t size) {
    enum { ALIGNMENT = 256 };
    *devPtr = NULL;
    if (size == 0 || !has_room(size))
        return emulation_result(size ? cudaErrorMemoryAllocation : cudaSuccess);
    if (!arena)
        create_arena();
    reclaim_addresses();
    size_t span = round_up((int64_t)size, GAP_BYTES) + 3 * GAP_BYTES;
    if (arena_used + span > ARENA_BYTES)
        emulation_violation("the addresses for device memory are used up");
    char *before = arena + arena_used, *start = before + GAP_BYTES + ALIGNMENT;
    arena_used += span;
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    emulation_open_memory(true);
    memset(start, 0xff, min_i64((int64_t)size, SOILED_BYTES));
    emulation_open_memory(false);
    ASAN_POISON_MEMORY_REGION(before, start - before);
    ASAN_POISON_MEMORY_REGION(start + size, before + span - (start + size));
    add(&on_device, start, size);
    emulated_counts.allocations++;
    *devPtr = start;
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
    if (devPtr) {
        Block block = take(&on_device, devPtr, "cudaFree");
        ASAN_POISON_MEMORY_REGION(block.start, round_up((int64_t)block.bytes, 8));
    }
    return emulation_result(cudaSuccess);
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    *ptr = malloc(size);
    if (*ptr)
        add(&pinned, *ptr, size);
    return emulation_result(*ptr ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaFreeHost(void *ptr) {
    if (ptr)
        free(take(&pinned, ptr, "cudaFreeHost").start);
    return emulation_result(cudaSuccess);
}

typedef struct {
    void *to;
    const void *from; // NULL to fill with `value`
    int value;
    size_t bytes;
} Transfer;

static bool transfer(void *arguments) {
    const Transfer *work = arguments;
    if (work->from)
        memcpy(work->to, work->from, work->bytes);
    else
        memset(work->to, work->value, work->bytes);
    return true;
}

static void require_side(const void *memory, size_t bytes, bool on_host, const char *what) {
    if (!on_host)
        emulation_require_device_memory(memory, bytes, what);
    else if (!find(&pinned, memory, bytes))
        emulation_violation("%s is not pinned host memory, so the host could block", what);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream) {
    bool from_host = kind == cudaMemcpyHostToDevice, to_host = kind == cudaMemcpyDeviceToHost;
    require_side(dst, count, to_host, "a copy's destination");
    require_side(src, count, from_host, "a copy's source");
    emulated_counts.uploaded_bytes += from_host ? (int64_t)count : 0;
    emulated_counts.downloaded_bytes += to_host ? (int64_t)count : 0;
    emulation_enqueue(stream, transfer, &(Transfer){.to = dst, .from = src, .bytes = count}, sizeof(Transfer));
    return emulation_result(cudaSuccess);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    emulation_require_device_memory(devPtr, count, "what cudaMemsetAsync fills");
    emulation_enqueue(stream, transfer, &(Transfer){.to = devPtr, .value = value, .bytes = count}, sizeof(Transfer));
    return emulation_result(cudaSuccess);
}
