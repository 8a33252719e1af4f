// What the files behind jobs.h share. Five threads run beside the callers':
//   the supervisor (supervise/) starts and watches children;
//   the journal (store/journal.h) commits what the supervisor and the callers changed in memory;
//   the janitor (store/janitor.h) removes files and old records, and checks the database's health;
//   the courier (notify/courier.h) sends webhooks;
//   the plotter (notify/plotter.h) writes TensorBoard's files.
#pragma once

#include "jobs/notify/courier.h"
#include "jobs/notify/plotter.h"
#include "jobs/supervise/supervisor.h"

typedef struct Jobs {
    Ledger ledger;
    Supervisor supervisor;
    Courier *courier;
    Plotter *plotter;
    // Held by a submission until it has recorded what it names and is in the queue, and by a request that takes a job's
    // weights away or changes its priority until that is committed, so that neither acts on a database that is about to
    // change. Taken before the ledger's.
    pthread_mutex_t references_lock;
} Jobs;

// Refuses new work while the queue or the disk is full. Needs no lock.
bool jobs_have_room(Jobs *jobs, Error *error);
