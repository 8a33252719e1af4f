// What the parts of jobs/ share. Three threads run beside the callers':
//   the supervisor (supervisor.c) starts and watches children, and never waits for the disk to sync;
//   the journal (journal.c) commits what the supervisor and the callers changed in memory;
//   the janitor (janitor.c) removes files and old records, and checks the database's health.
// Reads use only the store and the bulletin, so they never wait for `lock` or for a commit.
#pragma once

#include <pthread.h>

#include "jobs/bulletin.h"
#include "jobs/cluster/cluster.h"
#include "jobs/janitor.h"
#include "jobs/job.h"
#include "jobs/journal.h"
#include "jobs/probe.h"

struct Jobs {
    // Constant once open.
    Store *store;
    Janitor *janitor;
    cJSON *user_paths;   // `base_folder` and `allowed_paths`
    int slots[LANE_GPU]; // runs at a time, for the lanes that GPUs do not limit
    int cores;
    Cluster cluster;
    bool quiet, allows_commands;
    void (*on_change)(void *context, const char *job_id);
    void *context;
    int wake; // an eventfd that the supervisor polls
    pthread_t supervisor;
    bool supervising;

    Bulletin bulletin; // has its own lock, which may be taken while holding `lock`

    // Held by a submission while it checks and records what it names, and by a request that takes a job's weights away
    // until that is committed, so that neither acts on a database that is about to change. Taken before `lock`.
    pthread_mutex_t references_lock;

    pthread_mutex_t lock; // guards the rest, and every Job and Run
    Journal journal;
    Job *loaded; // those with a run or with changes not yet committed: for them the database may be behind
    Run *runs;
    Probe probe;
    pthread_cond_t probed;
    Fleet fleet;
    double now;           // seconds spent watching: it skips the time for which the server was stopped
    GpuSet gpus_released; // that no probe has seen since
    double gpus_released_at, shutdown_deadline; // monotonic; the latter is 0 until shutdown
    bool queue_changed;                         // or the room for it did
};

// Starts the supervisor's thread, which ends once a shutdown has ended every run.
bool supervisor_start(Jobs *jobs, Error *error);
void supervisor_wake(Jobs *jobs);
// Starts what may start.
void dispatch(Jobs *jobs);
// Brings the devices in the bulletin up to date.
void dispatch_publish(Jobs *jobs);
// Whether `dispatch` must be called again even if nothing happens.
bool dispatch_is_polling(Jobs *jobs);
// Whether the job may and could run here, as far as is known. Errors name the field at fault.
bool dispatch_admits(Jobs *jobs, const cJSON *spec, const Ticket *ticket, Error *error);
// Refuses new work while the queue or the disk is full. Needs no lock.
bool jobs_have_room(Jobs *jobs, Error *error);

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument, Error *error);
// Waits on a condition for at most that long.
void condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds);
