// The jobs in memory, and the ways by which their changes reach the disk and the readers.
// Reads use only the store and the bulletin, so they never wait for `lock` or for a commit.
#pragma once

#include <sys/eventfd.h>

#include "jobs/common/receivers.h"
#include "jobs/queue/bulletin.h"
#include "jobs/store/journal.h"

typedef struct Job Job;

typedef struct {
    // Constant once open.
    Store *store;
    Janitor *janitor;
    bool quiet;
    void (*on_change)(void *context, const char *job_id); // see JobsOptions
    void *context;
    Receivers receivers;
    int wake, wake_courier, wake_plotter; // eventfds that the supervisor and the threads of notify/ poll
    // Brings the bulletin's devices up to date, since whoever reads a job's new state must find them no older.
    void (*publish_devices)(void *publisher);
    void *publisher;

    Bulletin bulletin; // has its own lock, which may be taken while holding `lock`

    pthread_mutex_t lock; // guards the rest, every Job, and all that the supervisor has
    Journal journal;
    Job *loaded; // those with a run or with changes not yet committed: for them the database may be behind
    Fleet fleet;
    bool queue_changed; // or the room for it did
} Ledger;

// Needs no lock.
static inline void ledger_wake_supervisor(Ledger *ledger) {
    eventfd_write(ledger->wake, 1);
}
