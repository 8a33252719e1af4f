#include "jobs/state/job.h"

#include <stdlib.h>

void job_clear(Job *job) {
    for (size_t i = 0; i < job->saved_count; i++)
        free(job->saved[i].snapshot);
    free(job->saved);
    spec_free(&job->spec);
    status_free(&job->status);
}

bool job_is_prepared(const Job *job) {
    return job->status.plan || job->spec.has.command;
}

bool job_needs_inputs(const Job *job) {
    return !job_is_prepared(job) && (job->state == JOB_PREPARING || job->state == JOB_PAUSED ||
                                     error_code_from_name(json_string(job->status.error, "code", NULL)) == ERROR_IO);
}

void job_touch(Job *job) {
    job->batch = journal_touch(&job->ledger->journal);
}

void job_require(Job *job, bool allocated) {
    job->ledger->journal.incomplete |= !allocated;
}

void job_put(Job *job, cJSON **document, cJSON *value) {
    job_require(job, value);
    job_drop(job, document);
    *document = value;
}

void job_drop(Job *job, cJSON **document) {
    cJSON_Delete(*document);
    *document = NULL;
    job_touch(job);
}

// A damaged report must not overflow the server's counters.
static int64_t plausible(double count) {
    return count >= 0 && count <= UINT32_MAX ? (int64_t)count : 0;
}

void job_count_step(Job *job, double examples, double tokens) {
    if (job->status.progress.step > job->notes.furthest_step) {
        job->notes.furthest_step = job->status.progress.step;
        job->notes.restarts_in_a_row = 0;
    }
    job_touch(job);
    bulletin_count(&job->ledger->bulletin,
                   &(JobStatistics){.steps = 1, .examples = plausible(examples), .tokens = plausible(tokens)});
}
