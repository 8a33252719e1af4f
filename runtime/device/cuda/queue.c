#include "runtime/device/cuda/queue.h"

#include <sched.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"

bool cuda_succeeded(cudaError_t status, const char *action, Error *error) {
    return status == cudaSuccess ||
           fail(error, status == cudaErrorMemoryAllocation ? ERROR_OUT_OF_MEMORY : ERROR_DEVICE_FAILED, "%s: %s (%s)",
                action, cudaGetErrorString(status), cudaGetErrorName(status));
}

bool queue_fail(CudaQueue *queue, const Error *error) {
    if (!queue->failed)
        queue->error = *error;
    queue->failed = true;
    return false;
}

bool queue_check(CudaQueue *queue, cudaError_t status, const char *action) {
    Error error;
    if (cuda_succeeded(status, action, &error))
        return !queue->failed;
    error_wrap(&error, error.code, "GPU %d failed", queue->gpu);
    return queue_fail(queue, &error);
}

bool queue_report(const CudaQueue *queue, Error *error) {
    if (queue->failed)
        *error = queue->error;
    return !queue->failed;
}

bool queue_open(CudaQueue *queue, int gpu) {
    queue->gpu = gpu;
    cudaError_t status = cudaStreamCreateWithFlags(&queue->stream, cudaStreamNonBlocking);
    for (int i = 0; i < QUEUE_MARKS && status == cudaSuccess; i++)
        status = cudaEventCreateWithFlags(&queue->marks[i].event, cudaEventDisableTiming);
    return queue_check(queue, status, "creating a stream");
}

// Neither call waits for pending work.
void queue_close(CudaQueue *queue) {
    for (int i = 0; i < QUEUE_MARKS; i++)
        if (queue->marks[i].event)
            cudaEventDestroy(queue->marks[i].event);
    if (queue->stream)
        cudaStreamDestroy(queue->stream);
}

// A short wait stays on the core, since the GPU may idle until it ends. A long one lets the core rest.
static void pause_after(double idle_seconds) {
    if (idle_seconds < 300e-6)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = idle_seconds < 0.1 ? 20000 : 1000000}, NULL);
}

static bool pass_oldest_mark(CudaQueue *queue) {
    const Mark *mark = &queue->marks[queue->passed % QUEUE_MARKS];
    cudaError_t status = cudaEventQuery(mark->event);
    if (status == cudaErrorNotReady || !queue_check(queue, status, "running its queued work"))
        return false;
    queue->passed++;
    if (mark->follows_work)
        pulse_advance();
    return true;
}

// The watcher is asked after the last mark too: a collective that failed may still have left the stream.
bool queue_wait(CudaQueue *queue, int64_t ticket) {
    bool published = false;
    double idle_since = clock_monotonic();
    while (!queue->failed && queue->passed < ticket) {
        bool moved = pass_oldest_mark(queue), waiting = false;
        Error error;
        if (!queue->failed && queue->watcher && !queue->watcher(queue->watcher_context, &waiting, &error))
            queue_fail(queue, &error);
        if (waiting != published)
            pulse_set_waiting(published = waiting);
        if (moved)
            idle_since = clock_monotonic();
        else
            pause_after(clock_monotonic() - idle_since);
    }
    if (published)
        pulse_set_waiting(false);
    return !queue->failed;
}

int64_t queue_ticket(CudaQueue *queue) {
    if (!queue_wait(queue, queue->issued - QUEUE_MARKS + 1))
        return queue->issued;
    Mark *mark = &queue->marks[queue->issued++ % QUEUE_MARKS];
    mark->follows_work = queue->unmarked_operations > 0;
    queue->unmarked_operations = 0;
    queue_check(queue, cudaEventRecord(mark->event, queue->stream), "recording an event");
    return queue->issued;
}

bool queue_drain(CudaQueue *queue) {
    return queue_wait(queue, queue_ticket(queue));
}

// A query that found its event pending may leave that behind as the last error.
cudaError_t take_launch_error(void) {
    cudaError_t status = cudaGetLastError();
    return status == cudaErrorNotReady ? cudaSuccess : status;
}

// The driver loads a kernel at its first launch, and for that waits until the GPU is idle. Beside a collective, that is
// a wait for the other ranks. Which launch is a first cannot be told for cuBLASLt's kernels, so all of them count.
void queue_begin_launches(const CudaQueue *queue) {
    pulse_set_waiting(queue->beside_collectives);
}

void queue_count_operation(CudaQueue *queue, const char *name) {
    pulse_set_waiting(false);
    if (queue_check(queue, take_launch_error(), name) && ++queue->unmarked_operations == QUEUE_OPERATIONS_PER_MARK)
        queue_ticket(queue);
}
