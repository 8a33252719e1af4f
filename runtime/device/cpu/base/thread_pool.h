// Runs loops on several threads, the caller's among them.
//
// 1. Threads take spans as they come free, so a result must not depend on where spans end or on who runs them.
// 2. The caller waits only for spans that were taken, never for a thread to wake.
// 3. On x86, tasks treat subnormal numbers as zero: each one would cost as much as a hundred multiplications.
// 4. The pulse advances after each span.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/common/base/error.h"

typedef struct ThreadPool ThreadPool;

typedef struct {
    int64_t first, end;
    void *scratch; // the running thread's own, aligned to 256 bytes
} Span;

typedef void SpanTask(const void *context, Span span);

// `scratch_bytes` is for each thread, and a multiple of 256.
ThreadPool *thread_pool_open(int threads, size_t scratch_bytes, Error *error);
void thread_pool_close(ThreadPool *pool);
// Covers items 0 .. count. `item_cost` is roughly the floats that one item streams through; it decides how long a
// span is, and whether the work is worth waking anyone for.
void thread_pool_run(ThreadPool *pool, SpanTask *task, const void *context, int64_t count, int64_t item_cost);
