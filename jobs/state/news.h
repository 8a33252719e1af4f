// What others are told of a job: the stream of all jobs' changes, its webhook, and its TensorBoard file. All of it goes
// into the journal with the change that it tells of, and is acted on once that is committed.
#pragma once

#include "jobs/state/job.h"

// Each comes after the job's fields have been changed.
void news_of_state(Job *job, const char *message);
void news_of_restart(Job *job, const char *message);
void news_of_deletion(Job *job);

// A change as it is stored. This and the next are also for a submission, which does not go through the journal.
void news_print_change(const Job *job, const char *type, const char *message, Buffer *out);
// Wakes whoever passes on what has been committed. Needs no lock.
void news_spread(const Ledger *ledger);
