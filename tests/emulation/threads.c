// A block's threads, as fibers. Each runs until it meets a barrier or a warp-wide instruction, and a warp runs as far
// as it can before the next one starts, so a missing barrier reads memory that has not been written yet.
#include <sanitizer/common_interface_defs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "tests/emulation/device.h"

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 128 << 10, MOST_COPIES = 64 };

typedef enum { READY, CONVERGING, AT_BARRIER, EXITED } State;

typedef struct {
    void *registers[5]; // for __builtin_setjmp, which unlike swapcontext makes no system call
    const void *stack;
    size_t stack_bytes;
} Context;

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} Copy;

typedef struct {
    Context context;
    EmulatedThread place;
    State state;
    int line; // where it waits
    WarpInstruction instruction;
    int copy_count;
    Copy copies[MOST_COPIES];
} Fiber;

const EmulatedThread *emulated_thread;

static Context scheduler;
static Fiber fibers[MOST_THREADS], *current;
static void *operands_of_lane[WARP];
static void (*kernel)(const void *);
static const void *kernel_arguments;

// Switching

// `start`, if given, is a context that has never run.
__attribute__((noinline, noreturn)) static void jump(Context *to, const ucontext_t *start) {
    if (start)
        setcontext(start);
    __builtin_longjmp(to->registers, 1);
}

__attribute__((noinline)) static void switch_context(Context *from, Context *to, const ucontext_t *start) {
    void *fake_stack = NULL;
    if (__builtin_setjmp(from->registers) == 0) {
        __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
        jump(to, start);
    }
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
}

static void suspend(State state, int line) {
    current->state = state;
    current->line = line;
    switch_context(&current->context, &scheduler, NULL);
}

// A fiber is kept, and serves its thread number in every block.
static void fiber_main(void) {
    __sanitizer_finish_switch_fiber(NULL, &scheduler.stack, &scheduler.stack_bytes);
    for (;;) {
        kernel(kernel_arguments);
        if (current->copy_count > 0)
            emulation_violation("a thread exited without waiting for its asynchronous copies");
        suspend(EXITED, 0);
    }
}

static void start_fiber(Fiber *fiber) {
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ucontext_t start;
    if (stack == MAP_FAILED || mprotect(stack, getpagesize(), PROT_NONE) != 0 || getcontext(&start) != 0)
        emulation_violation("there is no room for a thread's stack");
    // Stacks of unequal size keep their tops out of each other's cache sets.
    size_t bytes = STACK_BYTES - (size_t)(fiber - fibers) % WARP * 448;
    start.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(&start, fiber_main, 0);
    fiber->context = (Context){.stack = stack, .stack_bytes = bytes};
    switch_context(&scheduler, &fiber->context, &start);
}

static void resume(Fiber *fiber) {
    current = fiber;
    emulated_thread = &fiber->place;
    if (fiber->context.stack)
        switch_context(&scheduler, &fiber->context, NULL);
    else
        start_fiber(fiber);
}

// Scheduling

// Returns when every lane is at a barrier or has exited.
static void run_warp(Fiber lanes[WARP], bool falling) {
    for (;;) {
        const Fiber *leader = NULL;
        for (int turn = 0; turn < WARP; turn++) {
            Fiber *lane = &lanes[falling ? WARP - 1 - turn : turn];
            if (lane->state != EXITED)
                resume(lane);
            if (lane->state == CONVERGING)
                leader = lane;
        }
        if (!leader)
            return;
        for (const Fiber *lane = lanes; lane < lanes + WARP; lane++)
            if (lane->state != CONVERGING || lane->line != leader->line || lane->instruction != leader->instruction)
                emulation_violation("thread %u did not join its warp at line %d", lane->place.thread.x, leader->line);
        if (leader->instruction)
            leader->instruction(operands_of_lane);
    }
}

void emulation_run_block(EmulatedThread place, bool falling, void (*invoke)(const void *), const void *arguments) {
    int threads = (int)place.threads.x, warps = threads / WARP;
    kernel = invoke;
    kernel_arguments = arguments;
    for (int thread = 0; thread < threads; thread++) {
        fibers[thread].place = place;
        fibers[thread].place.thread.x = thread;
        fibers[thread].state = READY;
    }
    do {
        for (int turn = 0; turn < warps; turn++)
            run_warp(&fibers[WARP * (falling ? warps - 1 - turn : turn)], falling);
        for (int thread = 1; thread < threads; thread++)
            if (fibers[thread].state != fibers[0].state || fibers[thread].line != fibers[0].line)
                emulation_violation("threads 0 and %d did not reach the same barrier", thread);
    } while (fibers[0].state == AT_BARRIER);
}

void emulation_barrier(int line) {
    suspend(AT_BARRIER, line);
}

void emulation_converge(WarpInstruction instruction, void *operands, int line) {
    current->instruction = instruction;
    operands_of_lane[current->place.thread.x % WARP] = operands;
    suspend(CONVERGING, line);
}

// Asynchronous copies

void emulation_require_shared(const void *address, size_t bytes, const char *instruction) {
    uintptr_t offset = (uintptr_t)address - (uintptr_t)emulated_thread->shared;
    if (offset % bytes != 0 || offset >= emulated_thread->shared_bytes ||
        offset + bytes > emulated_thread->shared_bytes)
        emulation_violation("%s needs %zu aligned bytes of shared memory", instruction, bytes);
}

// The copy may land at any time until the wait, so until then its destination holds NaNs.
void emulation_copy_async(void *to, const void *from, size_t bytes, bool present) {
    static const char zeros[16];
    emulation_require_shared(to, bytes, "cp.async");
    if ((uintptr_t)from % bytes != 0 || !emulation_is_device_memory(from, bytes))
        emulation_violation("cp.async needs %zu aligned bytes of device memory", bytes);
    if (current->copy_count == MOST_COPIES)
        emulation_violation("a thread has more than %d copies under way", MOST_COPIES);
    memset(to, 0xff, bytes);
    current->copies[current->copy_count++] = (Copy){to, present ? from : zeros, bytes};
}

void emulation_wait_for_copies(void) {
    for (const Copy *copy = current->copies; copy < current->copies + current->copy_count; copy++)
        memcpy(copy->to, copy->from, copy->bytes);
    current->copy_count = 0;
}
