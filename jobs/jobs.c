// Opening and closing, and taking over from the last server.
#include "jobs/jobs.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "jobs/run.h"
#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/host.h"

enum { FIRST_PROBE_SECONDS = 3 };
// Slurm keeps jobs apart by itself. Under mpirun nothing does, so they take turns.
enum { MAX_SLURM_JOBS = 4 };

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument, Error *error) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); // signals are for the caller's threads
    int result = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result != 0) {
        errno = result;
        return fail_errno(error, ERROR_INTERNAL, "cannot start the %s's thread", name);
    }
    pthread_setname_np(*thread, name);
    return true;
}

void condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    double end = clock_monotonic() + seconds;
    struct timespec deadline = {.tv_sec = (time_t)end, .tv_nsec = (long)((end - (double)(time_t)end) * 1e9)};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}

static bool copy_user_paths(Jobs *jobs, const JobsOptions *options, Error *error) {
    jobs->user_paths = cJSON_CreateObject();
    cJSON *allowed = cJSON_AddArrayToObject(jobs->user_paths, "allowed_paths");
    bool copied = allowed && cJSON_AddStringToObject(jobs->user_paths, "base_folder", options->base_folder);
    for (size_t i = 0; copied && i < options->allowed_path_count; i++)
        copied = cJSON_AddItemToArray(allowed, cJSON_CreateString(options->allowed_paths[i]));
    return copied || fail_memory(error);
}

static void count_jobs(Jobs *jobs, Database *database) {
    Row *row = database_query(database, "SELECT state, count(*) FROM jobs GROUP BY state");
    for (; row; row = database_next(database, row)) {
        JobState state = job_state_from_name(row_text(row, 0));
        if (state != JOB_STATE_COUNT)
            jobs->bulletin.statistics.jobs[state] = row_integer(row, 1);
    }
}

static bool take_up_jobs(Jobs *jobs, Database *database, Error *error) {
    Row *row = database_query(database, "SELECT number, state, priority, device, workers, gpus"
                                        " FROM jobs JOIN specs ON job = number WHERE number IN ("
                                        " SELECT number FROM jobs WHERE state IN ('preparing', 'queued', 'running')"
                                        " UNION ALL SELECT number FROM jobs WHERE export_step >= 0)"
                                        " ORDER BY priority DESC, number");
    for (; row; row = database_next(database, row)) {
        Ticket ticket = ticket_from_row(row, row_integer(row, 0), 2);
        JobState state = job_state_from_name(row_text(row, 1));
        if (state == JOB_RUNNING) {
            Job *job = job_load_number(jobs, ticket.job, error);
            if (!job)
                return false;
            job_interrupt(jobs, job, "The job was interrupted: its server ended without saving it.");
            continue;
        }
        Lane lane = state == JOB_PREPARING ? LANE_PREPARE
                    : state == JOB_QUEUED  ? schedule_lane(&ticket, &jobs->fleet)
                                           : LANE_EXPORT;
        if (!bulletin_enqueue(&jobs->bulletin, lane, &ticket))
            return fail_memory(error);
    }
    return true;
}

static bool take_over(Jobs *jobs, Error *error) {
    Database *database = store_begin_read(jobs->store, error);
    if (!database)
        return false;
    count_jobs(jobs, database);
    if (!store_end_read(jobs->store, database, take_up_jobs(jobs, database, error), error) ||
        !journal_start(jobs, error))
        return false;
    // So that no reader sees a job running that is not. On a full disk the server starts regardless.
    Error ignored;
    pthread_mutex_lock(&jobs->lock);
    journal_wait(jobs, &ignored);
    pthread_mutex_unlock(&jobs->lock);
    return true;
}

// So that a job submitted straight away is checked against the real number of GPUs. No request ever waits for a probe.
static void await_first_probe(Jobs *jobs) {
    double give_up = clock_monotonic() + FIRST_PROBE_SECONDS;
    pthread_mutex_lock(&jobs->lock);
    while (!jobs->fleet.known && clock_monotonic() < give_up)
        condition_wait_for(&jobs->probed, &jobs->lock, give_up - clock_monotonic());
    pthread_mutex_unlock(&jobs->lock);
}

static bool start(Jobs *jobs, const JobsOptions *options, Error *error) {
    if ((jobs->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot create an eventfd");
    if (!copy_user_paths(jobs, options, error) || !cluster_open(&jobs->cluster, &options->cluster, error) ||
        (options->database_folder && !store_link_database(options->data_folder, options->database_folder, error)))
        return false;
    jobs->slots[LANE_CLUSTER] = jobs->cluster.kind == LAUNCHER_SLURM ? MAX_SLURM_JOBS : 1;
    jobs->store = store_open(options->data_folder, error);
    jobs->janitor = jobs->store ? janitor_start(jobs->store, error) : NULL;
    if (!jobs->janitor || !take_over(jobs, error) || !supervisor_start(jobs, error))
        return false;
    await_first_probe(jobs);
    return true;
}

Jobs *jobs_open(const JobsOptions *options, Error *error) {
    Jobs *jobs = malloc(sizeof *jobs);
    if (!jobs) {
        fail_memory(error);
        return NULL;
    }
    *jobs = (Jobs){.slots = {[LANE_PREPARE] = (int)max_i64(1, options->max_preparing),
                             [LANE_EXPORT] = 1,
                             [LANE_CPU] = (int)max_i64(1, options->max_cpu_jobs)},
                   .cores = host_cores(),
                   .quiet = options->quiet,
                   .allows_commands = options->allow_commands,
                   .on_change = options->on_change,
                   .context = options->context,
                   .bulletin = {.lock = PTHREAD_MUTEX_INITIALIZER},
                   .references_lock = PTHREAD_MUTEX_INITIALIZER,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .probed = PTHREAD_COND_INITIALIZER,
                   .queue_changed = true};
    journal_init(&jobs->journal);
    probe_init(&jobs->probe);
    jobs->fleet.known = jobs->probe.known;
    if (start(jobs, options, error))
        return jobs;
    jobs_close(jobs);
    return NULL;
}

void jobs_begin_shutdown(Jobs *jobs) {
    pthread_mutex_lock(&jobs->lock);
    if (jobs->shutdown_deadline == 0)
        jobs->shutdown_deadline = clock_monotonic() + JOBS_SHUTDOWN_SECONDS;
    jobs->queue_changed = true;
    pthread_mutex_unlock(&jobs->lock);
    supervisor_wake(jobs);
}

void jobs_close(Jobs *jobs) {
    if (!jobs)
        return;
    jobs_begin_shutdown(jobs);
    if (jobs->supervising)
        pthread_join(jobs->supervisor, NULL);
    journal_stop(jobs);
    janitor_stop(jobs->janitor);
    job_unload_all(jobs);
    probe_free(&jobs->probe);
    cluster_free(&jobs->cluster);
    bulletin_free(&jobs->bulletin);
    store_close(jobs->store);
    cJSON_Delete(jobs->user_paths);
    if (jobs->wake >= 0)
        close(jobs->wake);
    free(jobs);
}
