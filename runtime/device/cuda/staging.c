#include "runtime/device/cuda/staging.h"

#include <string.h>

#include "runtime/common/base/arithmetic.h"

enum { COPY_ALIGNMENT = 256 };

bool staging_open(Staging *staging, CudaQueue *queue) {
    cudaError_t status = cudaMallocHost((void **)&staging->memory, (size_t)STAGING_SEGMENTS * STAGING_SEGMENT_BYTES);
    return queue_check(queue, status, "pinning host memory");
}

void staging_close(Staging *staging) {
    cudaFreeHost(staging->memory);
}

// Room for at most a segment, or NULL once the queue has failed. The copy must be queued before the next call.
static char *reserve(Staging *staging, CudaQueue *queue, size_t bytes) {
    if (staging->used + bytes > STAGING_SEGMENT_BYTES) {
        staging->tickets[staging->segment] = queue_ticket(queue);
        staging->segment = (staging->segment + 1) % STAGING_SEGMENTS;
        staging->used = 0;
    }
    if (!queue_wait(queue, staging->tickets[staging->segment]))
        return NULL;
    char *room = staging->memory + (size_t)staging->segment * STAGING_SEGMENT_BYTES + staging->used;
    staging->used += round_up((int64_t)bytes, COPY_ALIGNMENT);
    return room;
}

static void queue_copy(CudaQueue *queue, void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    const char *name = kind == cudaMemcpyHostToDevice ? "upload" : "download";
    queue_check(queue, cudaMemcpyAsync(to, from, bytes, kind, queue->stream), name);
    queue_count_operation(queue, name);
}

void staging_upload(Staging *staging, CudaQueue *queue, void *to, const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += STAGING_SEGMENT_BYTES) {
        size_t piece = min_i64((int64_t)(bytes - done), STAGING_SEGMENT_BYTES);
        char *room = reserve(staging, queue, piece);
        if (!room)
            return;
        memcpy(room, (const char *)from + done, piece);
        queue_copy(queue, (char *)to + done, room, piece, cudaMemcpyHostToDevice);
    }
}

bool staging_download(Staging *staging, CudaQueue *queue, void *to, const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += STAGING_SEGMENT_BYTES) {
        size_t piece = min_i64((int64_t)(bytes - done), STAGING_SEGMENT_BYTES);
        char *room = reserve(staging, queue, piece);
        if (!room)
            return false;
        queue_copy(queue, room, (const char *)from + done, piece, cudaMemcpyDeviceToHost);
        if (!queue_drain(queue))
            return false;
        memcpy((char *)to + done, room, piece);
    }
    return bytes > 0 || queue_drain(queue);
}
