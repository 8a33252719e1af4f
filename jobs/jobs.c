// Opening and closing, and the server's own condition.
#include "jobs/jobs.h"

#include <stdlib.h>

#include "jobs/internal.h"
#include "jobs/state/residence.h"
#include "jobs/store/notification_rows.h"

static bool start(Jobs *jobs, const JobsOptions *options, Error *error) {
    Ledger *ledger = &jobs->ledger;
    if (!supervisor_take_over(&jobs->supervisor, error) || !ledger_start(ledger, error))
        return false;
    // So that no reader sees a job running that is not. On a full disk the server starts regardless.
    pthread_mutex_lock(&ledger->lock);
    notification_rows_hasten(&ledger->journal); // a restart is often what mends their cause
    journal_wait(&ledger->journal, &(Error){0});
    pthread_mutex_unlock(&ledger->lock);
    if (!(jobs->courier = courier_start(ledger, options->webhooks.parting_seconds, error)) ||
        !(jobs->plotter = plotter_start(ledger, error)) || !supervisor_start(&jobs->supervisor, error))
        return false;
    // So that a job submitted straight away is checked against the real number of GPUs. No request waits for a probe.
    supervisor_await_probe(&jobs->supervisor);
    return true;
}

Jobs *jobs_open(const JobsOptions *options, Error *error) {
    Jobs *jobs = malloc(sizeof *jobs);
    if (!jobs) {
        fail_memory(error);
        return NULL;
    }
    *jobs = (Jobs){.references_lock = PTHREAD_MUTEX_INITIALIZER};
    ledger_init(&jobs->ledger, options);
    if (supervisor_init(&jobs->supervisor, &jobs->ledger, options, error) &&
        ledger_open(&jobs->ledger, options, error) && start(jobs, options, error))
        return jobs;
    jobs_close(jobs);
    return NULL;
}

void jobs_begin_shutdown(Jobs *jobs) {
    supervisor_begin_shutdown(&jobs->supervisor);
}

void jobs_close(Jobs *jobs) {
    if (!jobs)
        return;
    supervisor_stop(&jobs->supervisor);
    courier_stop(jobs->courier);
    plotter_stop(jobs->plotter);
    ledger_close(&jobs->ledger);
    supervisor_free(&jobs->supervisor);
    free(jobs);
}

JobStatistics jobs_statistics(Jobs *jobs) {
    return bulletin_statistics(&jobs->ledger.bulletin);
}

bool jobs_have_room(Jobs *jobs, Error *error) {
    JobStatistics statistics = jobs_statistics(jobs);
    if (statistics.jobs[JOB_PREPARING] + statistics.jobs[JOB_QUEUED] >= JOBS_MAX_WAITING)
        return fail(error, ERROR_QUEUE_FULL, "the limit of %d waiting jobs is reached", JOBS_MAX_WAITING);
    return store_has_room(jobs->ledger.store, error);
}

bool jobs_are_healthy(Jobs *jobs, Error *error) {
    janitor_check_store(jobs->ledger.janitor);
    return store_is_writable(jobs->ledger.store, error);
}
