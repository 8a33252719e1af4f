// A job's row in the database. Its JSON is only text here.
#pragma once

#include "jobs/common/ticket.h"
#include "jobs/store/journal.h"

#define INSERT_METADATA "INSERT INTO metadata (key, value, job) VALUES (?, ?, ?)"

typedef struct {
    const char *id;
    Ticket ticket;
    JobState state; // JOB_STATE_COUNT if the row is damaged
    bool has_artifacts;
    bool needs_inputs;                              // it has yet to read the uploads and jobs that it names
    int64_t artifacts_step, export_step, best_step; // or NO_STEP
    int64_t results;                                // how many have been put in place
    int64_t created_at, finished_at;                // as in `status`; they are only written
    const char *status, *notes, *spec;
} JobRow;

// The row is valid during the call. A failure ends the visits.
typedef bool JobRowVisitor(void *context, const JobRow *row, Error *error);
typedef bool TicketVisitor(void *context, const Ticket *ticket, JobState state, Error *error);

bool job_not_found(const char *id, Error *error);

// By `id`, or by `number` if that is NULL.
bool job_rows_find(Store *store, const char *id, int64_t number, JobRowVisitor *visit, void *context, Error *error);
// Newest first.
bool job_rows_list(Store *store, const JobQuery *query, JobRowVisitor *visit, void *context, bool *has_more,
                   Error *error);
// As `jobs_list_recent` and `jobs_list_models` describe them.
bool job_rows_recent(Store *store, int64_t ended_since, int limit, ItemVisitor *visit, void *context, bool *has_more,
                     Error *error);
bool job_rows_models(Store *store, int limit, ItemVisitor *visit, void *context, Error *error);
// Those that were running, or waiting for anything, in the queue's order.
bool job_rows_unfinished(Store *store, TicketVisitor *visit, void *context, Error *error);
// Fills in `jobs`.
bool job_rows_count(Store *store, JobStatistics *statistics, Error *error);

// All but the spec and the ticket, which seldom change.
void job_row_update(Journal *journal, const JobRow *row);
void job_row_update_spec(Journal *journal, const Ticket *ticket, const Spec *spec, const char *text);
// Its folder and its records follow.
void job_row_delete(Journal *journal, int64_t number, const char *id);
