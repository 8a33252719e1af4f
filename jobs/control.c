// What users may ask of a job that exists. Each takes effect in memory at once, and returns when it is on disk.
#include "jobs/checkpoints.h"
#include "jobs/leftovers.h"
#include "jobs/references.h"
#include "jobs/run.h"
#include "runtime/common/spec/spec.h"

typedef bool Action(Jobs *jobs, Job *job, const void *argument, Error *error);

// `out` may be NULL.
static bool act(Jobs *jobs, const char *id, Action *action, const void *argument, Buffer *out, Error *error) {
    pthread_mutex_lock(&jobs->lock);
    Job *job = job_load(jobs, id, error);
    bool acted = job && action(jobs, job, argument, error);
    supervisor_wake(jobs);
    acted = acted && journal_wait(jobs, error);
    job_unload_idle(jobs);
    pthread_mutex_unlock(&jobs->lock);
    return acted && (!out || jobs_get(jobs, id, out, error));
}

// For an action that calls `check_unused`.
static bool act_on_weights(Jobs *jobs, const char *id, Action *action, const void *argument, Buffer *out,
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

static bool cancel(Jobs *jobs, Job *job, const void *argument, Error *error) {
    (void)argument;
    bool exporting = job->export_step != NO_STEP;
    if (job_state_is_final(job->state) && !exporting)
        return job->state == JOB_CANCELLED || refuse(job, "cancel", "", error);
    if (job->run)
        run_release(jobs, job->run);
    else
        leftovers_sweep(jobs, job->id.text); // of a run that ended with its server
    if (exporting)
        job_end_export(jobs, job, job_error_json(&(Error){.code = ERROR_CONFLICT, .message = "it was cancelled"}));
    if (!job_state_is_final(job->state))
        job_set_state(jobs, job, JOB_CANCELLED, "Cancelled.");
    return true;
}

bool jobs_cancel(Jobs *jobs, const char *id, Buffer *out, Error *error) {
    return act(jobs, id, cancel, NULL, out, error);
}

static bool pause_job(Jobs *jobs, Job *job, const void *argument, Error *error) {
    (void)argument;
    if (job_state_is_final(job->state))
        return refuse(job, "pause", "", error);
    if (job->state == JOB_PAUSED)
        return true;
    if (job->run && run_has_unsaved_work(job->run)) {
        job_set(jobs, job, "pausing", cJSON_CreateTrue());
        return true;
    }
    if (job->run)
        run_release(jobs, job->run);
    job_set_state(jobs, job, JOB_PAUSED, "Paused.");
    return true;
}

bool jobs_pause(Jobs *jobs, const char *id, Buffer *out, Error *error) {
    return act(jobs, id, pause_job, NULL, out, error);
}

static bool change_spec(Jobs *jobs, Job *job, const cJSON *changes, Error *error) {
    cJSON *spec = cJSON_Duplicate(job->spec, true);
    Ticket ticket = job->ticket;
    if (!(spec || fail_memory(error)) || (changes && !spec_apply_resume(spec, changes, error)) ||
        !ticket_from_spec(spec, &ticket, error) ||
        !(json_bool(spec, "dry_run", false) || dispatch_admits(jobs, spec, &ticket, error))) {
        cJSON_Delete(spec);
        return false;
    }
    cJSON_Delete(job->spec);
    job->spec = spec;
    job->ticket = ticket;
    Buffer text = {0};
    json_print(&text, spec);
    jobs->journal.incomplete |= text.failed;
    journal_write(jobs, "UPDATE specs SET device = ?, workers = ?, gpus = ?, spec = ? WHERE job = ?",
                  sql_integer(ticket.device), sql_integer(ticket.workers), sql_integer((int64_t)ticket.gpus),
                  sql_text(text.data), sql_integer(ticket.job));
    buffer_free(&text);
    return true;
}

// Fails if another job has yet to read this one's artifacts, or a checkpoint up to `last_step`.
static bool check_unused(Jobs *jobs, const Job *job, int64_t last_step, Error *error) {
    Database *database = store_begin_read(jobs->store, error);
    return database && store_end_read(jobs->store, database,
                                      reference_is_free(database, job->id.text, NO_STEP, last_step, error), error);
}

static bool is_at_rest(const Job *job) {
    return (job->state == JOB_PAUSED || job_state_is_final(job->state)) && job->export_step == NO_STEP;
}

static bool resume(Jobs *jobs, Job *job, const void *changes, Error *error) {
    if (!is_at_rest(job) || job->state == JOB_SUCCEEDED)
        return refuse(job, "resume", job_is_pausing(job) ? "; it is still saving for its pause" : "", error);
    if (!check_unused(jobs, job, NO_STEP, error) || !change_spec(jobs, job, changes, error))
        return false;
    if (!json_get(changes, "nodes"))
        job_forget_lost_hosts(jobs, job); // it is to run as before, so they must be back
    job->has_artifacts = false;
    job->notes.restarts_in_a_row = 0;
    job->notes.without_peer_to_peer = false; // the machine may have been mended, or the GPUs be others
    job_set(jobs, job, "error", cJSON_CreateNull());
    job_set_state(jobs, job, job_is_prepared(job) ? JOB_QUEUED : JOB_PREPARING, "Resumed.");
    return true;
}

bool jobs_resume(Jobs *jobs, const char *id, const cJSON *changes, Buffer *out, Error *error) {
    return jobs_have_room(jobs, error) && act_on_weights(jobs, id, resume, changes, out, error);
}

static bool export(Jobs *jobs, Job *job, const void *argument, Error *error) {
    int64_t step = *(const int64_t *)argument;
    if (!is_at_rest(job))
        return refuse(job, "export", job->export_step == NO_STEP ? "; pause or cancel it first" : "", error);
    if (step < 0 && (!job->has_artifacts || (step = job->artifacts_step) == NO_STEP))
        return fail_field(error, ERROR_INVALID_SPEC, "step",
                          "step must be the step of one of the job's checkpoints, since it has no artifacts_step");
    if (!checkpoint_find(job, step))
        return fail_field(error, ERROR_NOT_FOUND, "step", "%s has no checkpoint at step %lld", job->id.text,
                          (long long)step);
    if (!check_unused(jobs, job, NO_STEP, error))
        return false;
    job->export_step = step;
    job->notes.had_artifacts = job->has_artifacts;
    job->has_artifacts = false;
    job_touch(jobs, job);
    job_update_queue(jobs, job);
    return true;
}

bool jobs_export(Jobs *jobs, const char *id, int64_t step, Buffer *out, Error *error) {
    return store_has_room(jobs->store, error) && act_on_weights(jobs, id, export, &step, out, error);
}

static void discard_folder(Jobs *jobs, const SqlValue *values) {
    janitor_discard(jobs->janitor, store_path(jobs->store, "jobs/%s", values[1].text).text);
}

static bool delete_job(Jobs *jobs, Job *job, const void *argument, Error *error) {
    (void)argument;
    if (job->run)
        return refuse(job, "delete", "; cancel it first", error);
    if (!check_unused(jobs, job, INT64_MAX, error))
        return false;
    JobStatistics change = {0};
    change.jobs[job->state] = -1;
    bulletin_count(&jobs->bulletin, &change);
    job->deleted = true;
    job_touch(jobs, job);
    job_update_queue(jobs, job);
    SqlValue number = sql_integer(job->ticket.job), id = sql_text(job->id.text);
    journal_write(jobs, "DELETE FROM jobs WHERE number = ?", number);
    journal_write(jobs, "INSERT INTO deleted_jobs (number, id) VALUES (?, ?)", number, id);
    journal_after(jobs, discard_folder, id);
    return true;
}

bool jobs_delete(Jobs *jobs, const char *id, Error *error) {
    return act_on_weights(jobs, id, delete_job, NULL, NULL, error);
}
