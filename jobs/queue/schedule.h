// Who starts next, and on which GPUs. Pure decisions: nothing here has state or side effects.
#pragma once

#include "jobs/common/ticket.h"

// Each lane has its own order and its own limit.
typedef enum { LANE_PREPARE, LANE_EXPORT, LANE_CPU, LANE_CLUSTER, LANE_GPU, LANE_COUNT } Lane;

typedef struct {
    bool known; // false until the first probe has ended
    GpuSet present;
    int64_t least_memory_bytes; // of those
    GpuSet unusable;            // in use by another program, not answering, or held by a worker that cannot be killed
    GpuSet held;                // by a job or a model
    GpuSet lent;                // those of a model, which gives way to a job
    Ticket holders[MAX_GPUS];   // of the held ones
    bool rechecked_for[LANE_COUNT]; // none could be used, and the lane waits to hear whether that still holds
    int free_slots[LANE_GPU];       // of the lanes that GPUs do not limit
} Fleet;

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
GpuSet schedule_idle_gpus(const Fleet *fleet);
// Why a ticket of the GPU lane is waiting.
void schedule_explain(const Ticket *ticket, const Fleet *fleet, Buffer *out);
