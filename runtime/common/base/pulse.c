#include "runtime/common/base/pulse.h"

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/common/base/random.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Pulse pulse = {.phase = "starting"};
// Apart from the rest because compute threads touch them too often for a lock.
static atomic_uint_fast64_t work;
static atomic_bool is_waiting, background_is_waiting, follows_background;
static _Thread_local bool is_background;

void pulse_enter(const char *phase) {
    pthread_mutex_lock(&lock);
    pulse.phase = phase;
    pulse.progress.unit = NULL;
    pulse.progress.done = pulse.progress.total = 0;
    pthread_mutex_unlock(&lock);
}

void pulse_set_step(int64_t step) {
    pthread_mutex_lock(&lock);
    pulse.step = step;
    pthread_mutex_unlock(&lock);
}

void pulse_advance(void) {
    if (!is_background || follows_background)
        atomic_fetch_add_explicit(&work, 1, memory_order_relaxed);
}

void pulse_set_progress(int64_t done, int64_t total, const char *unit) {
    pthread_mutex_lock(&lock);
    if (done != pulse.progress.done)
        pulse_advance();
    pulse.progress.done = done;
    pulse.progress.total = total;
    pulse.progress.unit = unit;
    pthread_mutex_unlock(&lock);
}

void pulse_enter_collective(const char *operation, int64_t bytes) {
    pthread_mutex_lock(&lock);
    uint64_t history = random_derive(pulse.collective.history, (uint64_t)bytes);
    for (const char *c = operation; *c; c++)
        history = random_derive(history, (uint64_t)*c);
    pulse.collective.sequence++;
    pulse.collective.operation = operation;
    pulse.collective.bytes = bytes;
    pulse.collective.history = (uint32_t)history;
    pthread_mutex_unlock(&lock);
}

void pulse_set_waiting(bool waiting) {
    atomic_store_explicit(is_background ? &background_is_waiting : &is_waiting, waiting, memory_order_relaxed);
}

Pulse pulse_snapshot(void) {
    pthread_mutex_lock(&lock);
    Pulse snapshot = pulse;
    pthread_mutex_unlock(&lock);
    snapshot.work = atomic_load_explicit(&work, memory_order_relaxed);
    snapshot.waiting =
        atomic_load_explicit(follows_background ? &background_is_waiting : &is_waiting, memory_order_relaxed);
    return snapshot;
}

void pulse_enter_background(void) {
    is_background = true;
}

void pulse_follow_background(bool follows) {
    follows_background = follows;
}
