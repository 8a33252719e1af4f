// Copies between host and device. They pass through a ring of pinned memory, because a copy from ordinary memory may
// make the host wait inside the driver.
#pragma once

#include "runtime/device/cuda/queue.h"

enum { STAGING_SEGMENTS = 8, STAGING_SEGMENT_BYTES = 4 << 20 };

typedef struct {
    char *memory;
    int segment; // the one being filled
    size_t used;
    int64_t tickets[STAGING_SEGMENTS]; // after which each of the others is free
} Staging;

// `staging` starts zeroed. Failures stick to the queue.
bool staging_open(Staging *staging, CudaQueue *queue);
// Only once the queue has drained.
void staging_close(Staging *staging);

// Waits only if the whole ring is still in use.
void staging_upload(Staging *staging, CudaQueue *queue, void *to, const void *from, size_t bytes);
// Waits for everything queued.
bool staging_download(Staging *staging, CudaQueue *queue, void *to, const void *from, size_t bytes);
