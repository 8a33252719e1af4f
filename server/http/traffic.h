// Counts of what was served, by route. Any thread may count and read.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { TRAFFIC_MAX_ROUTES = 64, TRAFFIC_STATUS_CLASSES = 6, TRAFFIC_BUCKETS = 8 };

// The last bucket has no upper bound.
static const double TRAFFIC_BUCKET_SECONDS[TRAFFIC_BUCKETS - 1] = {0.0005, 0.002, 0.01, 0.05, 0.25, 1, 10};

typedef struct {
    _Atomic int64_t replies[TRAFFIC_MAX_ROUTES][TRAFFIC_STATUS_CLASSES]; // by the route's index and status / 100
    _Atomic int64_t durations[TRAFFIC_BUCKETS];                          // each reply is in one
    _Atomic int64_t total_nanoseconds;
    _Atomic int64_t open_streams;
} Traffic;

static inline void traffic_count(Traffic *traffic, size_t route_index, unsigned status, double seconds) {
    int bucket = 0;
    while (bucket < TRAFFIC_BUCKETS - 1 && seconds > TRAFFIC_BUCKET_SECONDS[bucket])
        bucket++;
    traffic->replies[route_index][status / 100]++;
    traffic->durations[bucket]++;
    traffic->total_nanoseconds += (int64_t)(seconds * 1e9);
}
