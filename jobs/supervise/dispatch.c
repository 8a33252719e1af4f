#include "jobs/supervise/dispatch.h"

#include "jobs/kinds/kinds.h"
#include "jobs/state/history.h"
#include "jobs/state/lifecycle.h"
#include "jobs/state/residence.h"
#include "jobs/supervise/inventory.h"
#include "jobs/supervise/lending.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

// More wait for the next turn of the loop, so that running jobs are heard in between.
enum { STARTS_AT_ONCE = 16 };

bool dispatch_admits(Devices *devices, const Spec *spec, const Ticket *ticket, Error *error) {
    if (spec->has.command && !devices->site->allows_commands)
        return fail_field(error, ERROR_FORBIDDEN, "command",
                          "command runs any program, so it needs a server started with --allow-commands and a token");
    if (ticket->device == WANTS_CLUSTER)
        return cluster_admits(&devices->site->cluster, (int)spec->nodes, error);
    if (schedule_admits(ticket, &devices->ledger->fleet, error))
        return true;
    if (!devices->ledger->fleet.present && ticket->device == WANTS_CUDA) {
        Error refusal = *error;
        error_set_field(error, refusal.code, refusal.param, "%s (%s)", refusal.message, devices->probe.problem.message);
    }
    devices->ledger->bulletin.devices_asked_for = true; // a driver may have been loaded since the last probe
    ledger_wake_supervisor(devices->ledger);
    return false;
}

static void announce_start(const Run *run) {
    Buffer message = {0};
    buffer_printf(&message, "Started %d worker%s on ", run->workers, run->workers == 1 ? "" : "s");
    if (run->nodes)
        buffer_printf(&message, "the %s of %d node%s", run->on_gpus ? "GPUs" : "CPUs", run->nodes,
                      run->nodes == 1 ? "" : "s");
    else
        buffer_append_text(&message, run->gpus ? "GPU " : "the CPU");
    gpu_set_print(&message, run->gpus);
    buffer_append_text(&message, ".");
    job_set_state(run->job, JOB_RUNNING, buffer_text(&message));
    buffer_free(&message);
}

static void warn_of_unusable_gpus(Job *job, const Probe *probe) {
    if (job->spec.device != SPEC_DEVICE_AUTO || !probe_misses_gpus(probe))
        return;
    Buffer message = {0};
    buffer_printf(&message, "the job was given the CPU, since the server could not use this machine's NVIDIA GPU: %s",
                  probe->problem.message);
    job_warn(job, NULL, buffer_text(&message));
    buffer_free(&message);
}

static bool add_run(Devices *devices, Job *job, Lane lane, GpuSet gpus, Error *error) {
    Run *run = run_create(devices->site, run_kind_for(job, lane), job, lane, gpus, error);
    if (!run)
        return false;
    run->next = devices->runs;
    devices->runs = run;
    if (run->kind->trains) {
        announce_start(run);
        warn_of_unusable_gpus(job, &devices->probe);
    }
    return true;
}

// Returns false if the ticket is still in its lane.
static bool start(Devices *devices, Ticket ticket, Lane lane, GpuSet gpus) {
    Error error;
    Job *job = job_load_number(devices->ledger, ticket.job, &error);
    if (!job && error.code != ERROR_NOT_FOUND && error.code != ERROR_INTERNAL)
        return false; // short of memory or descriptors, for now
    if (!job) {
        log_line("a waiting job is passed over: %s", error.message);
        bulletin_withdraw(&devices->ledger->bulletin, &ticket);
    } else if (job_lane(job) != lane) {
        job_update_queue(job); // it was changed between its submission's commit and its entering the lane
    } else if (job->state == JOB_QUEUED && !dispatch_admits(devices, &job->spec, &ticket, &error)) {
        job_fail(job, error_to_json(&error));
    } else if (!add_run(devices, job, lane, gpus, &error)) {
        return false;
    }
    devices_survey(devices);
    return true;
}

static Grant choose(Devices *devices, Lane lane, double now) {
    const Queue *queue = &devices->ledger->bulletin.lanes[lane];
    if (!queue->count)
        return (Grant){0};
    if (devices_await_recheck(devices, lane, now)) {
        probe_start(&devices->probe, now);
        return (Grant){0};
    }
    if (lane != LANE_GPU) {
        bool starts = devices_free_slots(devices, lane) > 0 && (lane != LANE_CPU || lending_clear_cpu(devices));
        return (Grant){starts ? queue->tickets : NULL, 0};
    }
    if (devices_are_fresh(devices, now))
        return schedule_gpus(queue->tickets, queue->count, &devices->ledger->fleet);
    if (!devices->ledger->fleet.present || (devices->ledger->fleet.present & ~devices->ledger->fleet.held))
        probe_start(&devices->probe, now);
    return (Grant){0};
}

static void start_all(Devices *devices, double now) {
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        for (int started = 0; started < STARTS_AT_ONCE; started++) {
            Grant grant = choose(devices, lane, now);
            if (!grant.ticket)
                break;
            devices->ledger->queue_changed = true;
            if (!start(devices, *grant.ticket, lane, grant.gpus))
                break;
        }
}

void dispatch(Devices *devices) {
    double now = clock_monotonic();
    devices_tend_probe(devices, now);
    if (!devices->ledger->queue_changed)
        return;
    devices->ledger->queue_changed = false;
    devices_survey(devices);
    if (!devices_hold(devices))
        start_all(devices, now);
    lending_dispatch(devices, now);
    devices_publish(devices);
}

bool dispatch_is_polling(const Devices *devices) {
    return devices->ledger->queue_changed || devices->probe.running || devices_are_awaited(devices);
}
