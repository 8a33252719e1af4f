// The back end for one NVIDIA GPU. One thread at a time may use it.
//
// Every wait polls events, so the pulse advances only when the GPU finishes something, and a watcher can end a wait
// that would last for ever. The host blocks inside the driver only while that loads a kernel for its first launch.
#pragma once

#include "runtime/device/cuda/queue.h"
#include "runtime/device/placement.h"

typedef struct {
    int gpu; // as the runtime numbers them
    DType dtype;
    bool tf32;                    // if the type is fp32 and the GPU has it
    Heads heads[MAX_HEAD_SHAPES]; // the attention kernels are checked for these; 0 ends them
    bool bidirectional;           // and for attention of this kind
    // Optional: gets a sentence for the job's users when the back end takes a slower or different path than asked.
    void (*notice)(void *context, const char *message);
    void *notice_context;
} CudaOptions;

// Makes the GPU the calling thread's current device.
Backend *cuda_backend_create(const CudaOptions *options, Error *error);
// The same as a Platform's `open_backend`: the GPU is `gpu` of the start message, and notices become events.
Backend *cuda_backend_open(const Placement *placement, Error *error);

// How many products so far cuBLASLt had no algorithm for. Only the first gives a notice.
int64_t cuda_backend_plain_products(Backend *backend);

// The stream of all operations. It does not synchronize with the default stream.
cudaStream_t cuda_backend_stream(Backend *backend);
// An operation that holds later ones back until the event, as it is recorded now, has happened.
void cuda_backend_await(Backend *backend, cudaEvent_t event);

// Replaces the watcher. NULL removes it.
void cuda_backend_watch(Backend *backend, CudaWatcher watcher, void *context);
// While a collective is in flight a launch may wait for it unwatched, so the pulse says `waiting` during launches.
void cuda_backend_note_collectives(Backend *backend, bool in_flight);
