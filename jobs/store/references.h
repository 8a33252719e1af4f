// The uploads (file-ID) and earlier jobs (job-ID, job-ID@step) that a spec names.
#pragma once

#include "jobs/store/store.h"
#include "runtime/common/spec/spec.h"

typedef struct {
    const Spec *spec;
    const char *base_folder; // where a name that only looks like an id may be a user's file
    int64_t named_at;        // the Unix time at which the spec was submitted
} Referrer;

// Whether the text is "job-ID", which gives NO_STEP, or "job-ID@step".
bool reference_parse_job(const char *text, ResourceId *id, int64_t *step);

// The `references` of a preparation's `start` message. One that cannot be used is ERROR_INVALID_SPEC.
cJSON *references_find(Store *store, const Referrer *referrer, Error *error);
// Fails with ERROR_CONFLICT while a job that has yet to be prepared names the upload or the job `id`, or one of its
// checkpoints up to `last_step`. Preparation keeps its own tokens and its own links to weights, so that is long enough.
bool references_allow_removal(Store *store, const char *id, int64_t last_step, Error *error);

// The same two, within a transaction of the store's own.
cJSON *references_resolve(const Store *store, Database *database, const Referrer *referrer, Error *error);
bool reference_is_free(Database *database, const char *id, int64_t last_step, Error *error);
// Notes that the job needs them.
void references_record(Database *database, int64_t job, const cJSON *references);

// The ids of the jobs that have yet to read the source ?1 at a step from ?2 to ?3. NO_STEP stands for no "@step".
#define REFERENCE_READERS                                                                                              \
    "SELECT id FROM uses CROSS JOIN jobs ON number = uses.job WHERE source = ?1 AND uses.step BETWEEN ?2 AND ?3"       \
    " AND needs_inputs"
