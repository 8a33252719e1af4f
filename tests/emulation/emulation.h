// What the doubles of CUDA's libraries, and tests, need from the emulated device.
//
// Work on a stream is deferred: it runs, on the calling thread, only inside a query or a wait that depends on it.
// Device memory is readable and writable only while such work runs; at any other time, touching it ends the process.
//
// The environment sets up the machine:
//   EMULATED_GPUS        how many there are (1); CUDA_VISIBLE_DEVICES picks among them by number
//   EMULATED_MEMORY      bytes on each (1 GiB)
//   EMULATED_CAPABILITY  compute capability, times ten (90)
//   EMULATED_ORDER       "late" (default) runs other streams as late as the program allows, which exposes a missing
//                        wait for them; "early" runs them as early, which exposes a missing wait by them
//   EMULATED_LOADING     if "lazy", the first launch of each kernel or product blocks until the device is idle
//   EMULATED_FAULT       NAME or NAME:NUMBER; docs/cuda-kernels.md lists the names
//   EMULATED_FAULT_GPU   the only GPU that has the fault (default: all)
//   EMULATED_REPORT      if 1, most counts below are printed at exit, as a line of JSON after "CUDA emulation: "
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Called when the work has reached the head of its stream, and again on every later query until it returns true. It
// must not block, nor call the runtime. Work that never returns true hangs its stream.
typedef bool (*EmulatedWork)(void *arguments);
// Keeps a copy of the arguments, which the work may change from one call to the next.
void emulation_enqueue(cudaStream_t stream, EmulatedWork work, const void *arguments, size_t argument_bytes);

// Makes device memory accessible, or not. That is slow, so it is done for work's first call only: work that has waited
// opens it again once it can go on.
void emulation_open_memory(bool open);
// Whether the range lies within one live allocation of cudaMalloc.
bool emulation_is_device_memory(const void *memory, size_t bytes);

// Whether EMULATED_FAULT names this fault for the current device. `number` may be NULL; it gets 0 if none is given.
bool emulation_fault(const char *name, int64_t *number);

typedef struct {
    int64_t launches; // kernels and matrix products
    int64_t blocks, tensor_core_instructions, heuristics;
    int64_t drains; // times that the host waited until a stream that had work was empty
    int64_t uploaded_bytes, downloaded_bytes;
    int64_t allocations;
    int64_t longest_overlap; // the most launches queued between an event and a stream's wait for it
} EmulatedCounts;

// Since the process started.
extern EmulatedCounts emulated_counts;

// For a use that the real library leaves undefined: prints "CUDA emulation: " and the message, and aborts.
__attribute__((noreturn, format(printf, 1, 2))) void emulation_violation(const char *format, ...);

#ifdef __cplusplus
}
#endif
