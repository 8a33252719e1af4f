// Jobs between memory and their rows. A job stays in memory while it has a run, or changes not yet committed.
#pragma once

#include "jobs/common/options.h"
#include "jobs/state/job.h"

// From then on it must be closed.
void ledger_init(Ledger *ledger, const JobsOptions *options);
// Opens the data folder. Nothing is committed before `ledger_start`.
bool ledger_open(Ledger *ledger, const JobsOptions *options, Error *error);
bool ledger_start(Ledger *ledger, Error *error);
// Commits what is left first.
void ledger_close(Ledger *ledger);

// These need the ledger's lock.
Job *job_load(Ledger *ledger, const char *id, Error *error);
Job *job_load_number(Ledger *ledger, int64_t number, Error *error);
void ledger_unload_idle(Ledger *ledger);
// Stores a spec and a ticket that have changed.
void job_write_spec(Job *job);
