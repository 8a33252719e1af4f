// A job as JSON. The status is printed when it changes, in the shape that is served, so polling only copies text.
#pragma once

#include "jobs/state/job.h"
#include "jobs/store/job_rows.h"

// What a row's texts point into. Start from {0}.
typedef struct {
    Buffer status, notes, spec;
} JobText;

// All but `spec`, which seldom changes. These two return false for lack of memory.
bool job_to_row(const Job *job, JobText *text, JobRow *row);
bool job_print_spec(const Job *job, JobText *text);
void job_text_free(JobText *text);
// Fills in a job that is zero but for its ledger. It must be cleared after a failure too.
bool job_from_row(Job *job, const JobRow *row, Error *error);
// Appends the job as the API serves it: the row, and what the bulletin has of it. Needs no lock.
void job_row_print(Ledger *ledger, const JobRow *row, Buffer *out);
// For a webhook: the job without its spec and what is live, but with its `metadata` and a `message`.
void job_print_summary(const Job *job, const char *message, Buffer *out);

// What going back to a checkpoint restores: the progress, the evaluations and the best step. The caller frees it.
char *job_take_snapshot(const Job *job, int64_t best_step);
// NULL is the very beginning.
void job_restore_snapshot(Job *job, const char *snapshot);
