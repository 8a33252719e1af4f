// The uploads (file-ID) and earlier jobs (job-ID, job-ID@step) that a spec names.
#pragma once

#include "jobs/jobs.h"
#include "jobs/store.h"

// The `references` of a preparation's `start` message. One that cannot be used is ERROR_INVALID_SPEC.
cJSON *references_resolve(Jobs *jobs, Database *database, const cJSON *spec, Error *error);
// Notes that the job needs them.
void references_record(Database *database, int64_t job, const cJSON *references);

// Each fails with ERROR_CONFLICT, naming a job that still needs the thing.
bool reference_file_is_free(Database *database, const char *id, Error *error);
// For the job's checkpoints in a range of steps, where NO_STEP stands for its artifacts.
bool reference_job_is_free(Database *database, const char *id, int64_t first_step, int64_t last_step, Error *error);
