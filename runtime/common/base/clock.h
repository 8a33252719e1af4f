#pragma once

#include <time.h>

static inline double clock_seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// For durations and deadlines. It stands still while the machine is suspended.
static inline double clock_monotonic(void) {
    return clock_seconds(CLOCK_MONOTONIC);
}

static inline double clock_unix(void) {
    return clock_seconds(CLOCK_REALTIME);
}
