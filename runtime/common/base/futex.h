// Sleeping on a word of memory, which may be shared between processes.
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"

// A counter that can be waited on. All zeros is a valid state.
typedef struct {
    _Atomic uint32_t value, sleepers;
} Signal;

// Enters the kernel only if someone sleeps.
static inline void signal_raise(Signal *signal) {
    atomic_fetch_add(&signal->value, 1);
    if (atomic_load(&signal->sleepers))
        syscall(SYS_futex, &signal->value, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

// Whether the value moved on from `seen` within `seconds` of polling.
static inline bool signal_spin(Signal *signal, uint32_t seen, double seconds) {
    for (double deadline = clock_monotonic() + seconds; atomic_load(&signal->value) == seen;) {
        if (clock_monotonic() >= deadline)
            return false;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    return true;
}

// Returns once the value has moved on from `seen`.
static inline void signal_sleep(Signal *signal, uint32_t seen) {
    atomic_fetch_add(&signal->sleepers, 1);
    while (atomic_load(&signal->value) == seen)
        syscall(SYS_futex, &signal->value, FUTEX_WAIT, seen, NULL, NULL, 0);
    atomic_fetch_sub(&signal->sleepers, 1);
}
