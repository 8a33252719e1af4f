// A new job's rows. They go straight to the database, not through the journal, so a refusal leaves nothing behind.
#pragma once

#include "jobs/store/job_rows.h"
#include "jobs/store/references.h"

typedef struct {
    const char *text;    // or NULL
    int64_t fingerprint; // of the request that it came with
} IdempotencyKey;

typedef struct {
    JobRow row; // storing it sets `ticket.job`
    Record first_event;
    const char *first_change; // as change_rows.h has it
    Referrer referrer;
    IdempotencyKey key;
} Submission;

// Sets `id` to the job that an earlier request with this key made, or to empty text. If that request was another, it
// is ERROR_CONFLICT.
bool submission_find_earlier(Store *store, const IdempotencyKey *key, ResourceId *id, Error *error);
// One that no job has.
bool submission_choose_id(Store *store, ResourceId *id, Error *error);
// Refuses a spec that names an upload or a job which cannot be used.
bool submission_store(Store *store, Submission *submission, Error *error);
