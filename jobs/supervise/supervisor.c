#include "jobs/supervise/supervisor.h"

#include <stdlib.h>
#include <string.h>

#include "jobs/common/threads.h"
#include "jobs/state/lifecycle.h"
#include "jobs/state/residence.h"
#include "jobs/store/job_rows.h"
#include "jobs/supervise/inventory.h"
#include "jobs/supervise/loop.h"
#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/host.h"

enum { FIRST_PROBE_SECONDS = 3 };
// Slurm keeps jobs apart by itself. Under mpirun nothing does, so they take turns.
enum { MAX_SLURM_JOBS = 4 };

static bool site_init(Site *site, Ledger *ledger, const JobsOptions *options, Error *error) {
    *site = (Site){.ledger = ledger,
                   .base_folder = strdup(options->base_folder),
                   .allowed_paths = cJSON_CreateArray(),
                   .cores = host_cores(),
                   .allows_commands = options->allow_commands,
                   .idle_seconds = options->model_idle_seconds};
    bool copied = site->base_folder && site->allowed_paths;
    for (size_t i = 0; copied && i < options->allowed_path_count; i++)
        copied = cJSON_AddItemToArray(site->allowed_paths, cJSON_CreateString(options->allowed_paths[i]));
    return (copied || fail_memory(error)) && cluster_open(&site->cluster, &options->cluster, error);
}

static void publish(void *devices) {
    devices_publish(devices);
}

bool supervisor_init(Supervisor *supervisor, Ledger *ledger, const JobsOptions *options, Error *error) {
    *supervisor = (Supervisor){0};
    Site *site = &supervisor->site;
    bool valid = site_init(site, ledger, options, error);
    supervisor->devices =
        (Devices){.site = site,
                  .ledger = ledger,
                  .slots = {[LANE_PREPARE] = (int)max_i64(1, options->max_preparing),
                            [LANE_EXPORT] = 1,
                            [LANE_CPU] = (int)max_i64(1, options->max_cpu_jobs),
                            [LANE_CLUSTER] = site->cluster.kind == LAUNCHER_SLURM ? MAX_SLURM_JOBS : 1},
                  .probed = PTHREAD_COND_INITIALIZER};
    probe_init(&supervisor->devices.probe);
    ledger->publish_devices = publish;
    ledger->publisher = &supervisor->devices;
    ledger->fleet.known = supervisor->devices.probe.known;
    return valid;
}

static bool take_up(void *context, const Ticket *ticket, JobState state, Error *error) {
    Ledger *ledger = context;
    if (state == JOB_RUNNING) {
        Job *job = job_load_number(ledger, ticket->job, error);
        if (job)
            job_interrupt(job, "The job was interrupted: its server ended without saving it.");
        return job;
    }
    Lane lane = state == JOB_PREPARING ? LANE_PREPARE
                : state == JOB_QUEUED  ? schedule_lane(ticket, &ledger->fleet)
                                       : LANE_EXPORT;
    return bulletin_enqueue(&ledger->bulletin, lane, ticket) || fail_memory(error);
}

bool supervisor_take_over(Supervisor *supervisor, Error *error) {
    Ledger *ledger = supervisor->site.ledger;
    return job_rows_unfinished(ledger->store, take_up, ledger, error);
}

static void *run_thread(void *devices) {
    supervise(devices);
    return NULL;
}

bool supervisor_start(Supervisor *supervisor, Error *error) {
    ledger_wake_supervisor(supervisor->site.ledger);
    return supervisor->running =
               thread_start(&supervisor->thread, "supervisor", run_thread, &supervisor->devices, error);
}

void supervisor_await_probe(Supervisor *supervisor) {
    Ledger *ledger = supervisor->site.ledger;
    double give_up = clock_monotonic() + FIRST_PROBE_SECONDS;
    pthread_mutex_lock(&ledger->lock);
    while (!ledger->fleet.known && clock_monotonic() < give_up)
        condition_wait_for(&supervisor->devices.probed, &ledger->lock, give_up - clock_monotonic());
    pthread_mutex_unlock(&ledger->lock);
}

void supervisor_begin_shutdown(Supervisor *supervisor) {
    Site *site = &supervisor->site;
    pthread_mutex_lock(&site->ledger->lock);
    if (site->shutdown_deadline == 0)
        site->shutdown_deadline = clock_monotonic() + JOBS_SHUTDOWN_SECONDS;
    site->ledger->queue_changed = true;
    pthread_mutex_unlock(&site->ledger->lock);
    ledger_wake_supervisor(site->ledger);
}

void supervisor_stop(Supervisor *supervisor) {
    if (!supervisor->running)
        return;
    supervisor_begin_shutdown(supervisor);
    pthread_join(supervisor->thread, NULL);
    supervisor->running = false;
}

void supervisor_free(Supervisor *supervisor) {
    probe_free(&supervisor->devices.probe);
    cluster_free(&supervisor->site.cluster);
    cJSON_Delete(supervisor->site.allowed_paths);
    free(supervisor->site.base_folder);
}
