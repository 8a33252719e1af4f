#include "jobs/supervise/outcome.h"

#include <math.h>
#include <stdio.h>

#include "jobs/run/verdict.h"
#include "jobs/state/history.h"
#include "jobs/state/lifecycle.h"
#include "jobs/supervise/hosts.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

static const double RESTART_SPACING_SECONDS = 0.25, LONGEST_SPACING_SECONDS = 10;

static void finish(Run *run) {
    Job *job = run->job;
    Error error;
    run_release(run);
    if (!run->kind->succeed(job, run, &error))
        run->kind->give_up(job, error_to_json(&error));
}

static void give_up(Run *run) {
    Job *job = run->job;
    cJSON *failure = run_describe_fault(run, &run->attempt.fault);
    run_release(run);
    run->kind->give_up(job, failure);
}

static void try_again(Run *run, double delay) {
    Job *job = run->job;
    job->notes.owes_restart_event = run->kind->trains;
    bool wanted = !run_should_stop(run);
    bulletin_count(&run->site->ledger->bulletin, &(JobStatistics){.restarts = wanted});
    if (wanted && crew_reap(&run->attempt.crew)) {
        run_restart(run, delay);
        return;
    }
    run_release(run);
    job_set_aside(job, wanted ? "A worker cannot be killed, so the job waits for other devices."
                              : "A worker failed before the job could save; it will go on from its last checkpoint.");
}

static void announce_fault(const Run *run) {
    const Error *error = &run->attempt.fault.error;
    bool stalled = error->code == ERROR_WORKER_STALLED;
    job_add_event(run->job, stalled ? "worker_stalled" : "worker_died", run_describe_fault(run, &run->attempt.fault),
                  "%s", error->message);
    bulletin_count(&run->site->ledger->bulletin, &(JobStatistics){.stalls = stalled});
    if (!run->site->ledger->quiet)
        log_line("%s: %s", run->job_id.text, error->message);
}

static void recover(Run *run) {
    Job *job = run->job;
    const Fault *fault = &run->attempt.fault;
    if (fault->error.code == ERROR_PEER_TO_PEER_FAILED && !job->notes.without_peer_to_peer) {
        job->notes.without_peer_to_peer = true;
        job_add_event(job, "peer_to_peer_disabled", run_describe_fault(run, &run->attempt.fault),
                      "Starting again with peer-to-peer copies off, so that GPUs exchange through host memory: %s",
                      fault->error.message);
        try_again(run, 0);
        return;
    }
    bool transient = fault_is_transient(fault);
    if (transient)
        announce_fault(run);
    hosts_avoid_lost(run);
    bool retriable = transient && run->kind->restarts;
    int64_t *restarts = &job->notes.restarts_in_a_row;
    if (retriable && run_should_stop(run))
        try_again(run, 0); // it was stopping anyway, perhaps by a signal that reached the workers too
    else if (retriable && *restarts < job->spec.max_restarts)
        try_again(run, fmin(RESTART_SPACING_SECONDS * (double)(*restarts)++, LONGEST_SPACING_SECONDS));
    else
        give_up(run);
}

static void rest(Run *run) {
    Job *job = run->job;
    char message[96];
    snprintf(message, sizeof message, "Saved at step %lld%s.", (long long)job->status.progress.step,
             job->status.pausing                ? " and paused"
             : run->site->shutdown_deadline > 0 ? ", to go on when the server next starts"
                                                : "");
    run_release(run);
    job_set_aside(job, message);
}

void run_conclude(Run *run) {
    if (run->attempt.verdict == VERDICT_DONE)
        finish(run);
    else if (run->attempt.verdict == VERDICT_PAUSED)
        rest(run);
    else
        recover(run);
}

void run_wind_down(Run *run) {
    Job *job = run->job;
    if (run->stage > RUN_WORKING)
        return;
    bool unsaved = run_has_unsaved_work(run);
    if (unsaved && clock_monotonic() < run->site->shutdown_deadline)
        return;
    run_release(run);
    if (unsaved)
        job_interrupt(job, "The job was interrupted: it could not save in the time that a shutdown allows.");
    else if (run->kind->abandon)
        run->kind->abandon(job);
}
