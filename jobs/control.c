// What users may ask of a job that exists. Each takes effect in memory at once, and returns when it is on disk.
#include "jobs/internal.h"
#include "jobs/jobs.h"
#include "jobs/requests.h"
#include "jobs/state/checkpoints.h"
#include "jobs/state/lifecycle.h"
#include "jobs/state/residence.h"
#include "jobs/store/leftovers.h"
#include "jobs/store/references.h"
#include "jobs/supervise/dispatch.h"
#include "jobs/supervise/lending.h"

typedef bool Action(Job *job, const void *argument, Error *error);

// `out` may be NULL.
static bool act(Jobs *jobs, const char *id, Action *action, const void *argument, Buffer *out, Error *error) {
    Ledger *ledger = &jobs->ledger;
    pthread_mutex_lock(&ledger->lock);
    Job *job = job_load(ledger, id, error);
    bool acted = job && action(job, argument, error);
    ledger_wake_supervisor(ledger);
    acted = acted && journal_wait(&ledger->journal, error);
    ledger_unload_idle(ledger);
    pthread_mutex_unlock(&ledger->lock);
    return acted && (!out || jobs_get(jobs, id, out, error));
}

// For an action that calls `check_unused`, or that changes a ticket which a submission may have yet to queue.
static bool act_between_submissions(Jobs *jobs, const char *id, Action *action, const void *argument, Buffer *out,
                                    Error *error) {
    pthread_mutex_lock(&jobs->references_lock);
    bool acted = act(jobs, id, action, argument, out, error);
    pthread_mutex_unlock(&jobs->references_lock);
    return acted;
}

static bool refuse(const Job *job, const char *verb, const char *advice, Error *error) {
    const char *state = job->export_step != NO_STEP ? "exporting" : job_state_name(job->state);
    return fail(error, ERROR_CONFLICT, "cannot %s %s, whose state is %s%s", verb, job->id.text, state, advice);
}

static bool cancel(Job *job, const void *argument, Error *error) {
    (void)argument;
    bool exporting = job->export_step != NO_STEP;
    if (job_state_is_final(job->state) && !exporting)
        return job->state == JOB_CANCELLED || refuse(job, "cancel", "", error);
    if (job->run)
        run_release(job->run);
    else
        leftovers_sweep(&job->ledger->journal, job->id.text); // of a run that ended with its server
    if (exporting)
        job_end_export(job, error_to_json(&(Error){.code = ERROR_CONFLICT, .message = "it was cancelled"}));
    if (!job_state_is_final(job->state))
        job_set_state(job, JOB_CANCELLED, "Cancelled.");
    return true;
}

bool jobs_cancel(Jobs *jobs, const char *id, Buffer *out, Error *error) {
    return act(jobs, id, cancel, NULL, out, error);
}

static bool pause_job(Job *job, const void *argument, Error *error) {
    (void)argument;
    if (job_state_is_final(job->state))
        return refuse(job, "pause", "", error);
    if (job->state == JOB_PAUSED)
        return true;
    if (job->run && run_has_unsaved_work(job->run)) {
        job->status.pausing = true;
        job_touch(job);
        return true;
    }
    if (job->run)
        run_release(job->run);
    job_set_state(job, JOB_PAUSED, "Paused.");
    return true;
}

bool jobs_pause(Jobs *jobs, const char *id, Buffer *out, Error *error) {
    return act(jobs, id, pause_job, NULL, out, error);
}

typedef struct {
    Devices *devices;
    const cJSON *changes; // or NULL
    cJSON *faults;        // likewise
} Resumption;

static bool change_spec(Job *job, const Resumption *resumption, Error *error) {
    Spec spec;
    Ticket ticket = job->ticket;
    if (!spec_resumed(&job->spec, resumption->changes, &spec, &(Findings){.faults = resumption->faults}, error))
        return false;
    if (!ticket_from_spec(&spec, &ticket, error) ||
        !(spec.dry_run || dispatch_admits(resumption->devices, &spec, &ticket, error))) {
        spec_free(&spec);
        return false;
    }
    if (spec.sharding != job->spec.sharding)
        job->notes.layout_workers = 0; // so that the last layout is not taken up again
    spec_free(&job->spec);
    job->spec = spec;
    job->ticket = ticket;
    job_write_spec(job);
    return true;
}

// Fails if another job has yet to read this one's artifacts, or a checkpoint up to `last_step`.
static bool check_unused(const Job *job, int64_t last_step, Error *error) {
    return references_allow_removal(job->ledger->store, job->id.text, last_step, error);
}

static bool is_at_rest(const Job *job) {
    return (job->state == JOB_PAUSED || job_state_is_final(job->state)) && job->export_step == NO_STEP;
}

static bool resume(Job *job, const void *argument, Error *error) {
    const Resumption *resumption = argument;
    if (!is_at_rest(job) || job->state == JOB_SUCCEEDED)
        return refuse(job, "resume", job->status.pausing ? "; it is still saving for its pause" : "", error);
    if (!check_unused(job, NO_STEP, error) || !change_spec(job, resumption, error))
        return false;
    if (!json_get(resumption->changes, "nodes"))
        job_drop(job, &job->status.lost_hosts); // it is to run as before, so they must be back
    job->has_artifacts = false;
    job->notes.restarts_in_a_row = 0;
    job->notes.without_peer_to_peer = false; // the machine may have been mended, or the GPUs be others
    job_drop(job, &job->status.error);
    job_set_state(job, job_waiting_state(job), "Resumed.");
    return true;
}

bool jobs_resume(Jobs *jobs, const char *id, const cJSON *changes, Buffer *out, cJSON *faults, Error *error) {
    Resumption resumption = {&jobs->supervisor.devices, changes, faults};
    return jobs_have_room(jobs, error) && act_between_submissions(jobs, id, resume, &resumption, out, error);
}

typedef struct {
    const cJSON *json;
    cJSON *faults; // or NULL
} RequestBody;

static bool edit(Job *job, const void *argument, Error *error) {
    const RequestBody *body = argument;
    Spec spec;
    if (!request_edit(&job->spec, body->json, &spec, body->faults, error))
        return false;
    spec_free(&job->spec);
    job->spec = spec;
    bulletin_withdraw(&job->ledger->bulletin, &job->ticket); // a lane finds it by its priority
    job->ticket.priority = spec.priority;
    if (job->run)
        job->run->ticket.priority = spec.priority;
    job_update_queue(job);
    job_write_spec(job);
    job_touch(job);
    return true;
}

bool jobs_edit(Jobs *jobs, const char *id, const cJSON *changes, Buffer *out, cJSON *faults, Error *error) {
    return store_has_room(jobs->ledger.store, error) &&
           act_between_submissions(jobs, id, edit, &(RequestBody){changes, faults}, out, error);
}

// The result stands in for a checkpoint of its own step, and the one that training left is kept when it is replaced.
static bool settle_step(const Job *job, cJSON *order, Error *error) {
    int64_t of_result = job->has_artifacts ? job->artifacts_step : NO_STEP;
    int64_t step = json_integer(order, "step", of_result);
    if (step == NO_STEP)
        return fail_field(error, ERROR_INVALID_SPEC, "step",
                          "step must be the step of one of the job's checkpoints, since it has no artifacts_step");
    bool was_result =
        job->state == JOB_SUCCEEDED && !job->spec.args.load_best_model_at_end && step == job->status.progress.step;
    if (step != of_result && !(was_result && step > 0) && !checkpoint_find(job, step))
        return fail_field(error, ERROR_NOT_FOUND, "step", "%s has no checkpoint at step %lld", job->id.text,
                          (long long)step);
    return json_set(order, "step", cJSON_CreateNumber((double)step)) || fail_memory(error);
}

static bool export(Job *job, const void *argument, Error *error) {
    const RequestBody *body = argument;
    cJSON *order = request_export(&job->spec, body->json, body->faults, error);
    bool accepted = order &&
                    (is_at_rest(job) ||
                     refuse(job, "export", job->export_step == NO_STEP ? "; pause or cancel it first" : "", error)) &&
                    settle_step(job, order, error) && check_unused(job, NO_STEP, error);
    if (accepted)
        job_begin_export(job, order);
    else
        cJSON_Delete(order);
    return accepted;
}

bool jobs_export(Jobs *jobs, const char *id, const cJSON *request, Buffer *out, cJSON *faults, Error *error) {
    return store_has_room(jobs->ledger.store, error) &&
           act_between_submissions(jobs, id, export, &(RequestBody){request, faults}, out, error);
}

static bool delete_job(Job *job, const void *argument, Error *error) {
    Devices *const *devices = argument;
    if (job->run)
        return refuse(job, "delete", "; cancel it first", error);
    if (!check_unused(job, INT64_MAX, error))
        return false;
    lending_forget(*devices, job);
    job_delete(job);
    return true;
}

bool jobs_delete(Jobs *jobs, const char *id, Error *error) {
    return act_between_submissions(jobs, id, delete_job, &(Devices *){&jobs->supervisor.devices}, NULL, error);
}
