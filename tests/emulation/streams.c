// The runtime's double: streams and events. Work runs only when a query or a wait depends on it.
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "tests/emulation/device.h"

// What the real driver holds before a launch blocks.
enum { MOST_PENDING = 1024 };
enum { MOST_LOADED_KERNELS = 1024 };

// The moment when `stream` has finished `position` items.
typedef struct {
    cudaStream_t stream;
    int64_t position;
} Point;

typedef struct Item {
    struct Item *next;
    Point after; // if it has a stream, the item is a wait for that
    EmulatedWork work;
    bool hangs, faults, begun;
    alignas(max_align_t) char arguments[];
} Item;

// Never freed: a destroyed stream's work goes on.
struct CUstream_st {
    struct CUstream_st *next;
    Item *first, *last;
    int64_t queued, finished;
    int64_t seen; // how far the host knows it to have got
    int gpu;
    bool destroyed, running;
};

struct CUevent_st {
    Point point;
    int64_t launches; // queued before it was recorded
    bool asked;
};

static cudaStream_t streams;

static void check_stream(cudaStream_t stream) {
    cudaStream_t known = streams;
    while (known && known != stream)
        known = known->next;
    if (!known || known->destroyed)
        emulation_violation("%s", stream ? "use of a stream that does not exist" : "use of the default stream");
    if (stream->gpu != emulation_current_gpu())
        emulation_violation("use of a stream of GPU %d while GPU %d is current", stream->gpu, emulation_current_gpu());
}

static Item *append(cudaStream_t stream, size_t argument_bytes) {
    check_stream(stream);
    if (stream->queued - stream->finished >= MOST_PENDING)
        emulation_violation("the launch queue is full, so the host would block inside the driver");
    Item *item = calloc(1, sizeof *item + argument_bytes);
    if (!item)
        emulation_violation("out of host memory");
    *(stream->first ? &stream->last->next : &stream->first) = item;
    stream->last = item;
    stream->queued++;
    return item;
}

void emulation_enqueue(cudaStream_t stream, EmulatedWork work, const void *arguments, size_t argument_bytes) {
    Item *item = append(stream, argument_bytes);
    item->work = work;
    if (argument_bytes > 0)
        memcpy(item->arguments, arguments, argument_bytes);
}

void emulation_enqueue_launch(cudaStream_t stream, EmulatedWork work, const void *arguments, size_t argument_bytes) {
    int64_t spared;
    emulation_enqueue(stream, work, arguments, argument_bytes);
    stream->last->hangs = emulation_fault("hang", &spared) && emulated_counts.launches >= spared;
    stream->last->faults = emulation_fault("illegal_address", &spared) && emulated_counts.launches >= spared;
    emulated_counts.launches++;
}

// Running

static bool reach(Point point);

static bool run_item(Item *item) {
    if (item->faults)
        emulation_fail_fatally(cudaErrorIllegalAddress);
    if (emulation_has_failed())
        return true; // dropped
    if (item->after.stream)
        return reach(item->after);
    if (item->hangs && emulation_fault("hang", NULL))
        return false;
    if (!item->begun)
        emulation_open_memory(true);
    item->begun = true;
    return item->work(item->arguments);
}

// A stream that is already running, further up the call stack, stays where it is.
static bool reach(Point point) {
    cudaStream_t stream = point.stream;
    if (!stream->running) {
        stream->running = true;
        while (stream->finished < point.position && run_item(stream->first)) {
            Item *item = stream->first;
            stream->first = item->next;
            stream->finished++;
            free(item);
        }
        stream->running = false;
    }
    return stream->finished >= point.position;
}

static Point end_of(cudaStream_t stream) {
    return (Point){stream, stream->queued};
}

static bool poll(Point point) {
    const char *order = getenv("EMULATED_ORDER");
    bool early = order && strcmp(order, "early") == 0;
    // Newest first, so the back end's stream, which is the oldest, moves only as far as the others need.
    for (cudaStream_t other = streams; early && other; other = other->next)
        if (other != point.stream)
            reach(end_of(other));
    bool reached = reach(point);
    emulation_open_memory(false);
    if (reached && point.position > point.stream->seen) {
        point.stream->seen = point.position;
        emulated_counts.drains += point.position == point.stream->queued;
    }
    return reached;
}

static cudaError_t block_until(Point point) {
    while (!poll(point))
        usleep(200);
    return emulation_result(cudaSuccess);
}

void emulation_drain(void) {
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        if (stream->first)
            block_until(end_of(stream));
}

void emulation_load_kernel(uint64_t identity) {
    static uint64_t loaded[MOST_LOADED_KERNELS];
    static int count;
    const char *loading = getenv("EMULATED_LOADING");
    if (!loading || strcmp(loading, "lazy") != 0)
        return;
    for (int i = 0; i < count; i++)
        if (loaded[i] == identity)
            return;
    if (count < MOST_LOADED_KERNELS)
        loaded[count++] = identity;
    emulation_drain();
}

cudaError_t cudaDeviceSynchronize(void) {
    emulation_drain();
    return emulation_result(cudaSuccess);
}

// Streams

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    *leastPriority = 0;
    *greatestPriority = -5;
    return emulation_result(cudaSuccess);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
    if (flags != cudaStreamNonBlocking)
        emulation_violation("a stream that synchronizes with the default stream");
    cudaStream_t stream = calloc(1, sizeof *stream);
    if (!stream)
        return emulation_result(cudaErrorMemoryAllocation);
    *stream = (struct CUstream_st){.next = streams, .gpu = emulation_current_gpu()};
    *pStream = streams = stream;
    return emulation_result(cudaSuccess);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority) {
    (void)priority;
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    check_stream(stream);
    stream->destroyed = true;
    return emulation_result(cudaSuccess);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    check_stream(stream);
    return emulation_result(poll(end_of(stream)) ? cudaSuccess : cudaErrorNotReady);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    check_stream(stream);
    return block_until(end_of(stream));
}

// The wait is for the event as it is recorded now.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    if (flags != 0)
        return emulation_result(cudaErrorInvalidValue);
    if (!event->point.stream)
        emulation_violation("a wait for an event that was never recorded, which waits for nothing");
    append(stream, 0)->after = event->point;
    emulated_counts.longest_overlap =
        max_i64(emulated_counts.longest_overlap, emulated_counts.launches - event->launches);
    return emulation_result(cudaSuccess);
}

// Events

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
    if (flags & ~(unsigned)(cudaEventDisableTiming | cudaEventBlockingSync))
        return emulation_result(cudaErrorInvalidValue);
    *event = calloc(1, sizeof **event);
    return emulation_result(*event ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return emulation_result(cudaSuccess);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    check_stream(stream);
    *event = (struct CUevent_st){.point = end_of(stream), .launches = emulated_counts.launches};
    return emulation_result(cudaSuccess);
}

// Pending work is never ready at the first asking.
cudaError_t cudaEventQuery(cudaEvent_t event) {
    Point point = event->point;
    bool first = !event->asked;
    event->asked = true;
    bool ready = !point.stream || (!(first && point.stream->finished < point.position) && poll(point));
    return emulation_result(ready ? cudaSuccess : cudaErrorNotReady);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return event->point.stream ? block_until(event->point) : emulation_result(cudaSuccess);
}
