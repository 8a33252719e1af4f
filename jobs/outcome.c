// What becomes of a job once an attempt is over.
#include <math.h>
#include <stdio.h>

#include "jobs/checkpoints.h"
#include "jobs/cluster/remote.h"
#include "jobs/results.h"
#include "runtime/common/base/log.h"

static const double RESTART_SPACING_SECONDS = 0.25, LONGEST_SPACING_SECONDS = 10;

cJSON *run_describe_fault(const Run *run, const Fault *fault) {
    cJSON *json = job_error_json(&fault->error);
    if (run->task == TASK_TRAIN && fault->rank != NO_RANK)
        cJSON_AddNumberToObject(json, "rank", fault->rank);
    if (run->nodes && fault->rank != NO_RANK)
        cJSON_AddStringToObject(json, "host", run->attempt.crew.members[fault->rank].host);
    if (run->attempt.command && fault->error.code == ERROR_WORKER_STALLED)
        cJSON_AddStringToObject(json, "stack",
                                command_stack(run->attempt.command, fault->rank == NO_RANK ? 0 : fault->rank));
    if (fault->phase[0])
        cJSON_AddStringToObject(json, "phase", fault->phase);
    if (run->task == TASK_TRAIN && fault->phase[0])
        cJSON_AddNumberToObject(json, "step", (double)fault->step);
    if (fault->signal)
        cJSON_AddNumberToObject(json, "signal", fault->signal);
    if (fault->exit_status >= 0)
        cJSON_AddNumberToObject(json, "exit_status", fault->exit_status);
    if (fault->rank != NO_RANK) {
        Buffer tail = {0};
        crew_log_tail(&run->attempt.crew, &run->order, fault->rank, &tail);
        cJSON_AddStringToObject(json, "log_tail", buffer_text(&tail));
        buffer_free(&tail);
    }
    return json;
}

void job_end_export(Jobs *jobs, Job *job, cJSON *failure) {
    long long step = job->export_step;
    job->has_artifacts = !failure || (result_restore(jobs, job) && job->notes.had_artifacts);
    job->export_step = NO_STEP;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "step", (double)step);
    json_set(data, "error", failure ? cJSON_Duplicate(failure, true) : cJSON_CreateNull());
    if (failure)
        job_add_event(jobs, job, "export", data, "The export of step %lld failed: %s", step,
                      json_string(failure, "message", ""));
    else
        job_add_event(jobs, job, "export", data, "Exported the checkpoint of step %lld.", step);
    cJSON_Delete(failure);
    job_update_queue(jobs, job);
}

// Takes a job that has no run to where it waits: paused if that was asked for, else in the queue.
static void set_aside(Jobs *jobs, Job *job, const char *message) {
    job_forget_lost_hosts(jobs, job);
    JobState waiting = job_is_prepared(job) ? JOB_QUEUED : JOB_PREPARING;
    job_set_state(jobs, job, job_is_pausing(job) ? JOB_PAUSED : waiting, message);
}

void job_interrupt(Jobs *jobs, Job *job, const char *message) {
    job->notes.owes_restart_event = true;
    set_aside(jobs, job, message);
}

static void adopt_plan(Jobs *jobs, Job *job, const cJSON *report) {
    const cJSON *data = json_get(report, "data");
    job_set(jobs, job, "plan", cJSON_Duplicate(json_get(report, "plan"), true));
    job_add_event(jobs, job, "plan", cJSON_IsObject(data) ? cJSON_Duplicate(data, true) : NULL, "%s",
                  json_string(report, "message", "The plan is made."));
    job->notes.restarts_in_a_row = 0;
    if (json_bool(job->spec, "dry_run", false))
        job_set_state(jobs, job, JOB_SUCCEEDED, "The dry run is over.");
    else
        job_set_state(jobs, job, JOB_QUEUED, "Prepared.");
}

static void finish(Jobs *jobs, Run *run) {
    Job *job = run->job;
    run_release(jobs, run);
    if (run->task == TASK_PREPARE) {
        adopt_plan(jobs, job, run->attempt.plan);
    } else if (run->task == TASK_EXPORT) {
        job_end_export(jobs, job, NULL);
    } else {
        job->has_artifacts = true;
        job_set_state(jobs, job, JOB_SUCCEEDED, "Finished.");
        checkpoints_prune(jobs, job);
    }
}

static void give_up(Jobs *jobs, Run *run) {
    Job *job = run->job;
    cJSON *failure = run_describe_fault(run, &run->attempt.fault);
    run_release(jobs, run);
    if (run->task == TASK_EXPORT)
        job_end_export(jobs, job, failure);
    else
        job_fail(jobs, job, failure);
}

static bool should_run(const Jobs *jobs, const Job *job) {
    return !job_is_pausing(job) && jobs->shutdown_deadline == 0;
}

static void try_again(Jobs *jobs, Run *run, double delay) {
    Job *job = run->job;
    job->notes.owes_restart_event = run->task == TASK_TRAIN;
    bool wanted = should_run(jobs, job);
    bulletin_count(&jobs->bulletin, &(JobStatistics){.restarts = wanted});
    if (wanted && crew_reap(&run->attempt.crew)) {
        run_restart(jobs, run, delay);
        return;
    }
    run_release(jobs, run);
    set_aside(jobs, job,
              wanted ? "A worker cannot be killed, so the job waits for other devices."
                     : "A worker failed before the job could save; it will go on from its last checkpoint.");
}

static void announce_fault(Jobs *jobs, const Run *run) {
    const Error *error = &run->attempt.fault.error;
    bool stalled = error->code == ERROR_WORKER_STALLED;
    job_add_event(jobs, run->job, stalled ? "worker_stalled" : "worker_died",
                  run_describe_fault(run, &run->attempt.fault), "%s", error->message);
    bulletin_count(&jobs->bulletin, &(JobStatistics){.stalls = stalled});
    if (!jobs->quiet)
        log_line("%s: %s", run->job_id.text, error->message);
}

static void recover(Jobs *jobs, Run *run) {
    Job *job = run->job;
    const Fault *fault = &run->attempt.fault;
    if (fault->error.code == ERROR_PEER_TO_PEER_FAILED && !job->notes.without_peer_to_peer) {
        job->notes.without_peer_to_peer = true;
        job_add_event(jobs, job, "peer_to_peer_disabled", run_describe_fault(run, &run->attempt.fault),
                      "Starting again with peer-to-peer copies off, so that GPUs exchange through host memory: %s",
                      fault->error.message);
        try_again(jobs, run, 0);
        return;
    }
    bool transient = fault_is_transient(fault);
    if (transient)
        announce_fault(jobs, run);
    remote_avoid_lost_host(jobs, run);
    bool retriable = transient && run->task != TASK_EXPORT;
    int64_t *restarts = &job->notes.restarts_in_a_row;
    if (retriable && !should_run(jobs, job))
        try_again(jobs, run, 0); // it was stopping anyway, perhaps by a signal that reached the workers too
    else if (retriable && *restarts < json_integer(job->spec, "max_restarts", 0))
        try_again(jobs, run, fmin(RESTART_SPACING_SECONDS * (double)(*restarts)++, LONGEST_SPACING_SECONDS));
    else
        give_up(jobs, run);
}

static void rest(Jobs *jobs, Run *run) {
    Job *job = run->job;
    char message[96];
    snprintf(message, sizeof message, "Saved at step %lld%s.", (long long)job_step(job),
             job_is_pausing(job)           ? " and paused"
             : jobs->shutdown_deadline > 0 ? ", to go on when the server next starts"
                                           : "");
    run_release(jobs, run);
    set_aside(jobs, job, message);
}

// A command writes its artifacts in place.
static bool deliver(Jobs *jobs, Run *run) {
    Attempt *attempt = &run->attempt;
    attempt->fault = (Fault){.rank = NO_RANK, .exit_status = -1};
    return run->task == TASK_PREPARE || job_is_command(run->job) ||
           result_publish(jobs, run->job, attempt->result_step, &attempt->fault.error);
}

void run_conclude(Jobs *jobs, Run *run) {
    if (run->attempt.verdict == VERDICT_DONE)
        (deliver(jobs, run) ? finish : give_up)(jobs, run);
    else if (run->attempt.verdict == VERDICT_PAUSED)
        rest(jobs, run);
    else
        recover(jobs, run);
}
