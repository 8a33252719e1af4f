#include "server/http/waker.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/hash.h"

enum { TOPICS = 1024, PAUSE_MICROSECONDS = 2000, MAX_PAUSES = 25 };

struct Waker {
    _Atomic uint64_t versions[TOPICS];
    _Atomic uint64_t reads; // of jobs, by all streams
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, Sleeper) sleepers; // longest asleep first
    bool pending;                   // a sleeper may be due
    bool stopping;
    pthread_t thread;
};

static size_t topic_of(const char *job_id) {
    return XXH3_64bits(job_id, strlen(job_id)) % TOPICS;
}

static bool is_stale(Waker *waker, const Sleeper *sleeper) {
    return sleeper->behind || waker->versions[sleeper->topic] != sleeper->version;
}

// Waits until sleepers may be due, and takes a turn's worth of those that are. False when none will ever be.
static bool take_due(Waker *waker, struct MHD_Connection **due, int *count) {
    pthread_mutex_lock(&waker->lock);
    if (!waker->pending && !waker->stopping) {
        struct timespec until = {.tv_sec = (time_t)clock_monotonic() + 2};
        pthread_cond_clockwait(&waker->changed, &waker->lock, CLOCK_MONOTONIC, &until);
    }
    double now = clock_monotonic();
    *count = 0;
    for (Sleeper *sleeper = TAILQ_FIRST(&waker->sleepers), *next; sleeper && *count < WAKES_PER_TURN; sleeper = next) {
        next = TAILQ_NEXT(sleeper, link);
        if (waker->stopping || is_stale(waker, sleeper) || now >= sleeper->wake_at) {
            TAILQ_REMOVE(&waker->sleepers, sleeper, link);
            due[(*count)++] = sleeper->connection;
        }
    }
    waker->pending = *count == WAKES_PER_TURN;
    bool running = *count > 0 || !waker->stopping;
    pthread_mutex_unlock(&waker->lock);
    return running;
}

// A turn ends when its streams have read their job, so they never pile up before other requests. One whose client
// has gone will not, hence the bound.
static void *wake_sleepers(void *context) {
    Waker *waker = context;
    struct MHD_Connection *due[WAKES_PER_TURN];
    for (int count; take_due(waker, due, &count);) {
        uint64_t served = waker->reads + (uint64_t)count;
        for (int i = 0; i < count; i++)
            MHD_resume_connection(due[i]);
        for (int pauses = 0; pauses == 0 || (waker->reads < served && pauses < MAX_PAUSES); pauses++)
            usleep(PAUSE_MICROSECONDS);
    }
    return NULL;
}

Waker *waker_start(Error *error) {
    Waker *waker = malloc(sizeof *waker);
    if (waker) {
        *waker = (Waker){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
        TAILQ_INIT(&waker->sleepers);
        if (pthread_create(&waker->thread, NULL, wake_sleepers, waker) == 0)
            return waker;
    }
    free(waker);
    error_set(error, ERROR_OUT_OF_MEMORY, "cannot start the stream thread");
    return NULL;
}

static void signal_pending(Waker *waker) {
    waker->pending = true;
    pthread_cond_signal(&waker->changed);
}

void waker_notify(void *context, const char *job_id) {
    Waker *waker = context;
    waker->versions[topic_of(job_id)]++;
    pthread_mutex_lock(&waker->lock);
    if (!TAILQ_EMPTY(&waker->sleepers))
        signal_pending(waker);
    pthread_mutex_unlock(&waker->lock);
}

void waker_watch(Waker *waker, Sleeper *sleeper, const char *job_id) {
    waker->reads++;
    sleeper->topic = topic_of(job_id);
    sleeper->version = waker->versions[sleeper->topic];
}

bool waker_sleep(Waker *waker, Sleeper *sleeper) {
    pthread_mutex_lock(&waker->lock);
    bool accepted = !waker->stopping;
    if (accepted) {
        MHD_suspend_connection(sleeper->connection);
        TAILQ_INSERT_TAIL(&waker->sleepers, sleeper, link);
        if (is_stale(waker, sleeper))
            signal_pending(waker);
    }
    pthread_mutex_unlock(&waker->lock);
    return accepted;
}

void waker_stop(Waker *waker) {
    pthread_mutex_lock(&waker->lock);
    waker->stopping = true;
    signal_pending(waker);
    pthread_mutex_unlock(&waker->lock);
    pthread_join(waker->thread, NULL);
}
