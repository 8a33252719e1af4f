// The back end's stream: its first error, how far the GPU has got, and every wait by the host.
//
// An event, called a mark, follows every few operations. Waits poll the oldest mark, and the pulse advances as marks
// pass. There are few enough marks that the host waits for one of them before the driver's own queue can fill.
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

#include "runtime/common/base/error.h"

// The driver holds about 1024 launches, and those that count as one operation are at most six.
enum { QUEUE_MARKS = 20, QUEUE_OPERATIONS_PER_MARK = 8 };

// Called on each turn of every host wait. It sets `*waiting` if the stream is held up by other ranks, which the back
// end publishes in the pulse until the wait ends. Returning false ends the wait, and the error sticks.
typedef bool (*CudaWatcher)(void *context, bool *waiting, Error *error);

typedef struct {
    cudaEvent_t event;
    bool follows_work;
} Mark;

typedef struct {
    cudaStream_t stream;
    int gpu;
    Mark marks[QUEUE_MARKS]; // a ring, of which [passed, issued) are pending
    int64_t issued, passed;
    int unmarked_operations;
    CudaWatcher watcher;
    void *watcher_context;
    bool beside_collectives;
    bool failed; // from then on nothing is queued and nothing is waited for
    Error error;
} CudaQueue;

// On the current device. `queue` starts zeroed, and must be closed even if this fails.
bool queue_open(CudaQueue *queue, int gpu);
void queue_close(CudaQueue *queue);

// These two keep the first error, and return whether the queue is still sound.
bool queue_fail(CudaQueue *queue, const Error *error);
bool queue_check(CudaQueue *queue, cudaError_t status, const char *action);
// The same answer, with a copy of the error.
bool queue_report(const CudaQueue *queue, Error *error);

// Whether `status` is success. If not, the error names `action`, with ERROR_OUT_OF_MEMORY or ERROR_DEVICE_FAILED.
bool cuda_succeeded(cudaError_t status, const char *action, Error *error);
// The error of any launch since the last call, which this clears.
cudaError_t take_launch_error(void);
// Call before queuing an operation that launches kernels.
void queue_begin_launches(const CudaQueue *queue);
// Call after queuing each operation. It may wait, if the host is far ahead.
void queue_count_operation(CudaQueue *queue, const char *name);

// A ticket stands for everything queued so far.
int64_t queue_ticket(CudaQueue *queue);
bool queue_wait(CudaQueue *queue, int64_t ticket);
bool queue_drain(CudaQueue *queue);
