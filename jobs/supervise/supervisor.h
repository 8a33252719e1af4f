// The thread that starts and watches children. It never waits for the disk to sync, and children die with it.
#pragma once

#include "jobs/common/options.h"
#include "jobs/supervise/devices.h"

typedef struct {
    Site site;
    Devices devices;
    pthread_t thread;
    bool running;
} Supervisor;

// Checks the options, before the ledger is opened. It must be freed after a failure too.
bool supervisor_init(Supervisor *supervisor, Ledger *ledger, const JobsOptions *options, Error *error);
// Takes up the jobs that the last server left. Before the ledger starts.
bool supervisor_take_over(Supervisor *supervisor, Error *error);
bool supervisor_start(Supervisor *supervisor, Error *error);
// Waits a few seconds at most to learn of the GPUs.
void supervisor_await_probe(Supervisor *supervisor);
// The thread ends once that has ended every run.
void supervisor_begin_shutdown(Supervisor *supervisor);
// Shuts down, and waits for the thread.
void supervisor_stop(Supervisor *supervisor);
// After the ledger is closed.
void supervisor_free(Supervisor *supervisor);
