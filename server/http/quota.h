// A bound on the bytes that all requests together hold of one kind. Any thread may call.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// A body or reply up to this size is part of what its connection costs, so large ones cannot crowd it out.
enum { SMALL_BYTES = 64 << 10 };

typedef _Atomic int64_t Quota;

// Raises one request's `share` to `size`. A request that is alone may have any.
static inline bool quota_grow(Quota *quota, int64_t limit, int64_t *share, int64_t size) {
    if (size <= SMALL_BYTES)
        return true;
    int64_t total = *quota, others;
    do {
        others = total - *share;
        if (others > 0 && others + size > limit)
            return false;
    } while (!atomic_compare_exchange_weak(quota, &total, others + size));
    *share = size;
    return true;
}

static inline void quota_release(Quota *quota, int64_t *share) {
    *quota -= *share;
    *share = 0;
}
