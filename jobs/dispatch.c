// Carries out the scheduler's decisions, and keeps its picture of the devices current.
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "jobs/run.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

// A job starts on GPUs only on the word of a probe this recent. While jobs wait or someone looks, probes repeat.
static const double FRESH_SECONDS = 2, REPEAT_SECONDS = 3;
// The most of their time that jobs bound for the CPU spend waiting for a probe that keeps failing.
static const double RECHECK_SHARE = 0.1;
// More wait for the next turn of the loop, so that running jobs are heard in between.
enum { STARTS_AT_ONCE = 16 };

static void survey(Jobs *jobs) {
    const Probe *probe = &jobs->probe;
    Fleet *fleet = &jobs->fleet;
    fleet->known = probe->known;
    fleet->present = probe->present;
    fleet->held = 0;
    GpuSet stuck = 0;
    for (const Run *run = jobs->runs; run; run = run->next) {
        fleet->held |= run->gpus;
        stuck |= run->stage == RUN_STUCK ? run->gpus : 0;
        for (int place = 0; place < gpu_count(run->gpus); place++)
            fleet->holders[gpu_at(run->gpus, place)] = run->ticket;
    }
    // To the probe, a GPU that a job held was busy too.
    GpuSet foreign = probe->failing ? probe->present : probe->busy & ~jobs->gpus_released;
    fleet->unusable = stuck | (foreign & ~fleet->held);
}

static int runs_in(const Jobs *jobs, Lane lane) {
    int count = 0;
    for (const Run *run = jobs->runs; run; run = run->next)
        count += run->lane == lane && run->stage != RUN_STUCK;
    return count;
}

static bool has_free_slot(const Jobs *jobs, Lane lane) {
    return runs_in(jobs, lane) < jobs->slots[lane];
}

// Adds the members that all devices have. `gpu` is empty for the CPU, and `reason` NULL if it is available.
static void add_use(const Jobs *jobs, cJSON *device, GpuSet gpu, const char *reason) {
    cJSON_AddStringToObject(device, "type", gpu ? "cuda" : "cpu");
    cJSON_AddBoolToObject(device, "available", !reason);
    json_set(device, "reason", reason ? cJSON_CreateString(reason) : cJSON_CreateNull());
    cJSON *holders = cJSON_AddArrayToObject(device, "jobs");
    for (const Run *run = jobs->runs; holders && run; run = run->next)
        if (run->job && (gpu ? (run->gpus & gpu) != 0 : run->lane == LANE_CPU))
            cJSON_AddItemToArray(holders, cJSON_CreateString(run->job_id.text));
}

static cJSON *describe_cpu(const Jobs *jobs) {
    char name[32];
    snprintf(name, sizeof name, "CPU, %d core%s", jobs->cores, jobs->cores == 1 ? "" : "s");
    cJSON *device = cJSON_CreateObject();
    cJSON_AddStringToObject(device, "id", "cpu");
    cJSON_AddStringToObject(device, "name", name);
    cJSON_AddNumberToObject(device, "cores", jobs->cores);
    cJSON_AddNumberToObject(device, "memory_bytes", (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE));
    if (probe_misses_gpus(&jobs->probe))
        cJSON_AddStringToObject(device, "gpu_problem", jobs->probe.problem.message);
    add_use(jobs, device, 0, has_free_slot(jobs, LANE_CPU) ? NULL : "held by a job");
    return device;
}

static const char *why_unavailable(const Jobs *jobs, GpuSet gpu) {
    if (jobs->fleet.held & gpu)
        return jobs->fleet.unusable & gpu ? "held by a worker that cannot be killed" : "held by a job";
    if (jobs->fleet.unusable & gpu)
        return jobs->probe.failing ? jobs->probe.problem.message : "in use by another program";
    return NULL;
}

static cJSON *describe_gpu(const Jobs *jobs, const cJSON *probed) {
    static const char *const COPIED[] = {"index", "name", "uuid", "compute_capability", "memory_bytes", "free_bytes"};
    int index = (int)json_integer(probed, "index", 0);
    char id[16];
    snprintf(id, sizeof id, "cuda:%d", index);
    cJSON *device = cJSON_CreateObject();
    cJSON_AddStringToObject(device, "id", id);
    for (size_t i = 0; i < COUNT_OF(COPIED); i++)
        json_set(device, COPIED[i], cJSON_Duplicate(json_get(probed, COPIED[i]), true));
    add_use(jobs, device, gpu_bit(index), why_unavailable(jobs, gpu_bit(index)));
    return device;
}

static const char *why_nothing_starts(const Jobs *jobs) {
    if (jobs->shutdown_deadline > 0)
        return "the server is shutting down";
    if (jobs->journal.trouble_since == 0)
        return NULL;
    return jobs->journal.failure.code == ERROR_DISK_FULL ? "the disk of the data folder is full"
                                                         : "the job database cannot be written";
}

// A job does not fall to the CPU on old news: the driver may have come up since, as it does after a boot.
static bool awaits_recheck(const Jobs *jobs, Lane lane, double now) {
    const Probe *probe = &jobs->probe;
    const Queue *queue = &jobs->bulletin.lanes[lane];
    if (!probe->possible || !probe_misses_gpus(probe) || !queue->count)
        return false;
    bool could_use_gpus = lane == LANE_CLUSTER || (lane == LANE_CPU && queue->tickets->device == WANTS_ANY_DEVICE);
    bool stale = now - probe->ended_at >= fmax(FRESH_SECONDS, probe->seconds / RECHECK_SHARE);
    return could_use_gpus && stale && has_free_slot(jobs, lane);
}

void dispatch_publish(Jobs *jobs) {
    survey(jobs);
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        jobs->fleet.rechecked_for[lane] = awaits_recheck(jobs, lane, clock_monotonic());
    cJSON *devices = cJSON_CreateArray();
    if (devices) {
        cJSON_AddItemToArray(devices, describe_cpu(jobs));
        const cJSON *probed;
        cJSON_ArrayForEach(probed, jobs->probe.devices) {
            cJSON_AddItemToArray(devices, describe_gpu(jobs, probed));
        }
    }
    bulletin_set_devices(&jobs->bulletin, &jobs->fleet, devices, why_nothing_starts(jobs));
}

bool dispatch_admits(Jobs *jobs, const cJSON *spec, const Ticket *ticket, Error *error) {
    if (json_get(spec, "command") && !jobs->allows_commands)
        return fail_field(error, ERROR_FORBIDDEN, "command",
                          "command runs any program, so it needs a server started with --allow-commands and a token");
    if (ticket->device == WANTS_CLUSTER)
        return cluster_admits(&jobs->cluster, spec, error);
    if (schedule_admits(ticket, &jobs->fleet, error))
        return true;
    if (!jobs->fleet.present && ticket->device == WANTS_CUDA) {
        Error refusal = *error;
        error_set_field(error, refusal.code, refusal.param, "%s (%s)", refusal.message, jobs->probe.problem.message);
    }
    jobs->bulletin.devices_asked_for = true; // a driver may have been loaded since the last probe
    supervisor_wake(jobs);
    return false;
}

// Returns false if the ticket is still in its lane.
static bool start(Jobs *jobs, Ticket ticket, Lane lane, GpuSet gpus) {
    Error error;
    Job *job = job_load_number(jobs, ticket.job, &error);
    if (!job && error.code != ERROR_NOT_FOUND && error.code != ERROR_INTERNAL)
        return false; // short of memory or descriptors, for now
    if (!job) {
        log_line("a waiting job is passed over: %s", error.message);
        bulletin_withdraw(&jobs->bulletin, &ticket);
    } else if (job_lane(jobs, job) != lane) {
        job_update_queue(jobs, job); // it was changed between its submission's commit and its entering the lane
    } else if (job->state == JOB_QUEUED && !dispatch_admits(jobs, job->spec, &ticket, &error)) {
        job_fail(jobs, job, job_error_json(&error));
    } else if (!run_create(jobs, job, lane, gpus, &error)) {
        return false;
    }
    survey(jobs);
    return true;
}

static bool probe_is_fresh(const Jobs *jobs, double now) {
    const Probe *probe = &jobs->probe;
    return !probe->possible ||
           (probe->known && !probe->running && !jobs->gpus_released && now - probe->ended_at < FRESH_SECONDS);
}

static Grant choose(Jobs *jobs, Lane lane, double now) {
    const Queue *queue = &jobs->bulletin.lanes[lane];
    if (!queue->count)
        return (Grant){0};
    if (awaits_recheck(jobs, lane, now)) {
        probe_start(&jobs->probe, now);
        return (Grant){0};
    }
    if (lane != LANE_GPU)
        return (Grant){has_free_slot(jobs, lane) ? queue->tickets : NULL, 0};
    if (probe_is_fresh(jobs, now))
        return schedule_gpus(queue->tickets, queue->count, &jobs->fleet);
    if (!jobs->fleet.present || (jobs->fleet.present & ~jobs->fleet.held))
        probe_start(&jobs->probe, now);
    return (Grant){0};
}

static void start_all(Jobs *jobs, double now) {
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        for (int started = 0; started < STARTS_AT_ONCE; started++) {
            Grant grant = choose(jobs, lane, now);
            if (!grant.ticket)
                break;
            jobs->queue_changed = true;
            if (!start(jobs, *grant.ticket, lane, grant.gpus))
                break;
        }
}

// Whether another program's leaving could let a job start.
static bool awaits_gpus(const Jobs *jobs) {
    return jobs->bulletin.lanes[LANE_GPU].count && (jobs->fleet.present & ~jobs->fleet.held);
}

static void tend_probe(Jobs *jobs, double now) {
    Probe *probe = &jobs->probe;
    bool wanted = atomic_exchange(&jobs->bulletin.devices_asked_for, false) || awaits_gpus(jobs);
    if (jobs->shutdown_deadline == 0 && (!probe->known || (wanted && now - probe->ended_at >= REPEAT_SECONDS)))
        probe_start(probe, now);
    bool newsworthy = !probe->known && !jobs->quiet;
    if (!probe_poll(probe, now))
        return;
    if (probe->started_at >= jobs->gpus_released_at)
        jobs->gpus_released = 0;
    if (newsworthy && probe->present)
        log_line("found %d GPU%s", gpu_count(probe->present), gpu_count(probe->present) == 1 ? "" : "s");
    else if (newsworthy)
        log_line("using no GPU: %s", probe->problem.message);
    survey(jobs);
    pthread_cond_broadcast(&jobs->probed);
    jobs->journal.incomplete |= !bulletin_reroute(&jobs->bulletin, &jobs->fleet);
    jobs->queue_changed = true;
}

void dispatch(Jobs *jobs) {
    double now = clock_monotonic();
    tend_probe(jobs, now);
    if (!jobs->queue_changed)
        return;
    jobs->queue_changed = false;
    survey(jobs);
    if (!why_nothing_starts(jobs))
        start_all(jobs, now);
    dispatch_publish(jobs);
}

bool dispatch_is_polling(Jobs *jobs) {
    return jobs->queue_changed || jobs->probe.running || awaits_gpus(jobs);
}
