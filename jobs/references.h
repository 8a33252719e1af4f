// The uploads (file-ID) and earlier jobs (job-ID, job-ID@step) that a spec names.
#pragma once

#include "jobs/jobs.h"
#include "jobs/store.h"

// The `references` of a preparation's `start` message. One that cannot be used is ERROR_INVALID_SPEC.
// `named_at` is the Unix time at which the spec was submitted.
cJSON *references_resolve(Jobs *jobs, Database *database, const cJSON *spec, int64_t named_at, Error *error);
// Notes that the job needs them.
void references_record(Database *database, int64_t job, const cJSON *references);

// The ids of the jobs that have yet to read the source ?1 at a step from ?2 to ?3. One that a passing error stopped is
// expected to be resumed.
#define REFERENCE_READERS                                                                                              \
    "SELECT id FROM uses CROSS JOIN jobs ON number = uses.job WHERE source = ?1 AND uses.step BETWEEN ?2 AND ?3"       \
    " AND json_type(status, '$.plan') = 'null'"                                                                        \
    " AND (state IN ('preparing', 'paused') OR json_extract(status, '$.error.code') = 'io_error')"

// Fails with ERROR_CONFLICT while a job that has yet to be prepared names the upload, or the job at a step in the
// range. NO_STEP stands for no "@step". Preparation keeps its own tokens and its own links to weights, so that is long
// enough.
bool reference_is_free(Database *database, const char *id, int64_t first_step, int64_t last_step, Error *error);
