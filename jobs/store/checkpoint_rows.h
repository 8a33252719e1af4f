// The rows of the checkpoints that still exist. `job` is a job's number.
#pragma once

#include "jobs/store/journal.h"

typedef struct {
    int64_t step, record; // `record` is the id of its event
    bool recovery;
    bool doomed;    // about to be forgotten; never stored
    char *snapshot; // JSON: what going back to it restores in the job's status
} SavedStep;

// In order of step. What was read before a failure is the caller's to free too.
bool checkpoint_rows_read(Store *store, int64_t job, SavedStep **saved, size_t *count, Error *error);
Answer checkpoint_row_exists(Store *store, int64_t job, int64_t step);

void checkpoint_row_write(Journal *journal, int64_t job, const SavedStep *saved);
void checkpoint_row_delete(Journal *journal, int64_t job, int64_t step);
// Leaves the row if another job has yet to read the checkpoint. Submissions go straight to the database, so only the
// transaction that deletes can tell.
void checkpoint_row_delete_if_unused(Journal *journal, int64_t job, const char *job_id, int64_t step);
