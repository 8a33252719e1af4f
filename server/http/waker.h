// Holds the connections of streams that have nothing to send, and resumes them when their job changes.
// A change costs its reporter a counter and a signal, however many streams there are. One thread resumes them, a few
// at a time, so that a crowd of streams takes turns with other requests.
#pragma once

#include <microhttpd.h>
#include <stdint.h>
#include <sys/queue.h>

#include "runtime/common/base/error.h"

enum { WAKES_PER_TURN = 32 };

typedef struct Waker Waker;

typedef struct Sleeper {
    struct MHD_Connection *connection;
    size_t topic;     // the counter that its job shares with a few others
    uint64_t version; // that counter before the job was last read
    bool behind;      // it has more to read already, and only waits for its turn
    double wake_at;   // monotonic seconds at which it wakes in any case
    TAILQ_ENTRY(Sleeper) link;
} Sleeper;

Waker *waker_start(Error *error);
// In the shape of JobsOptions.on_change, with the waker as its context.
void waker_notify(void *context, const char *job_id);
// Call before reading the job: any later change then ends, or prevents, the next sleep.
void waker_watch(Waker *waker, Sleeper *sleeper, const char *job_id);
// From a content reader: suspends the sleeper's connection. False once stopping.
bool waker_sleep(Waker *waker, Sleeper *sleeper);
// Resumes every sleeper. The caller frees the waker when nothing can call it any more.
void waker_stop(Waker *waker);
