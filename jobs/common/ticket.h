// What the queue knows of a job, and the sets of GPUs that it asks for.
#pragma once

#include "runtime/common/spec/spec.h"

enum { MAX_GPUS = 64 };
typedef uint64_t GpuSet; // bit i is the GPU with index i

static inline GpuSet gpu_bit(int index) {
    return (GpuSet)1 << index;
}

static inline int gpu_count(GpuSet set) {
    return __builtin_popcountll(set);
}

// The index of the set's GPU number `place`, counting from 0. The set must have that many.
int gpu_at(GpuSet set, int place);
// "0, 2"
void gpu_set_print(Buffer *out, GpuSet set);

// The database stores these values.
typedef enum { WANTS_ANY_DEVICE = 0, WANTS_CPU = 1, WANTS_CUDA = 2, WANTS_CLUSTER = 3 } DeviceWish;

typedef struct {
    int64_t job; // its number, which gives its age
    int64_t priority;
    DeviceWish device;
    int workers; // 0 for "auto"; a worker with several GPUs counts once for each
    GpuSet gpus; // the ones to choose from, or none for any
} Ticket;

// Fills in all but `job`.
bool ticket_from_spec(const Spec *spec, Ticket *ticket, Error *error);
// By priority, then age.
bool ticket_precedes(const Ticket *a, const Ticket *b);
