// Who starts next, and on which GPUs. Pure decisions: nothing here has state or side effects.
#pragma once

#include "runtime/common/base/json.h"

enum { MAX_GPUS = 64 };
typedef uint64_t GpuSet; // bit i is the GPU with index i

// The database stores these values.
typedef enum { WANTS_ANY_DEVICE = 0, WANTS_CPU = 1, WANTS_CUDA = 2, WANTS_CLUSTER = 3 } DeviceWish;

// What the queue knows of a job.
typedef struct {
    int64_t job; // its number, which gives its age
    int64_t priority;
    DeviceWish device;
    int workers; // 0 for "auto"; a worker with several GPUs counts once for each
    GpuSet gpus; // the ones to choose from, or none for any
} Ticket;

// Each lane has its own order and its own limit.
typedef enum { LANE_PREPARE, LANE_EXPORT, LANE_CPU, LANE_CLUSTER, LANE_GPU, LANE_COUNT } Lane;

typedef struct {
    bool known; // false until the first probe has ended
    GpuSet present;
    GpuSet unusable;          // in use by another program, not answering, or held by a worker that cannot be killed
    GpuSet held;              // by a job
    Ticket holders[MAX_GPUS]; // of the held ones
    bool rechecked_for[LANE_COUNT]; // none could be used, and the lane waits to hear whether that still holds
} Fleet;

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

// Fills in all but `job`.
bool ticket_from_spec(const cJSON *spec, Ticket *ticket, Error *error);
// By priority, then age.
bool ticket_precedes(const Ticket *a, const Ticket *b);

// Where a prepared job waits. Until the GPUs are known, one that would take any device waits for them.
Lane schedule_lane(const Ticket *ticket, const Fleet *fleet);
int schedule_workers(const Ticket *ticket, const Fleet *fleet);
// Whether this machine could ever run the job. Errors are ERROR_INVALID_SPEC.
bool schedule_admits(const Ticket *ticket, const Fleet *fleet, Error *error);

typedef struct {
    const Ticket *ticket; // NULL when all must wait
    GpuSet gpus;          // none for a ticket that the machine does not admit, which should leave the queue
} Grant;

// The first of `queue`, which is in order, that can have all its GPUs now. Later jobs may use idle GPUs while a job
// waits for those ahead of it, or for another program. Once only later jobs are in its way, its GPUs are kept for it.
Grant schedule_gpus(const Ticket *queue, size_t count, const Fleet *fleet);
// Why a ticket of the GPU lane is waiting.
void schedule_explain(const Ticket *ticket, const Fleet *fleet, Buffer *out);
