#include "jobs/state/lifecycle.h"

#include <math.h>

#include "jobs/state/history.h"
#include "jobs/state/news.h"
#include "jobs/state/results.h"
#include "jobs/store/job_rows.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

JobState job_waiting_state(const Job *job) {
    return job_is_prepared(job) ? JOB_QUEUED : JOB_PREPARING;
}

Lane job_lane(const Job *job) {
    if (job->run || job->deleted)
        return LANE_COUNT;
    if (job->export_step != NO_STEP)
        return LANE_EXPORT;
    if (job->state == JOB_QUEUED)
        return schedule_lane(&job->ticket, &job->ledger->fleet);
    return job->state == JOB_PREPARING ? LANE_PREPARE : LANE_COUNT;
}

void job_update_queue(Job *job) {
    Ledger *ledger = job->ledger;
    bulletin_withdraw(&ledger->bulletin, &job->ticket);
    Lane lane = job_lane(job);
    if (lane != LANE_COUNT)
        job_require(job, bulletin_enqueue(&ledger->bulletin, lane, &job->ticket));
    ledger->queue_changed = true;
    ledger_wake_supervisor(ledger);
}

cJSON *job_state_json(JobState state) {
    cJSON *data = cJSON_CreateObject();
    cJSON_AddStringToObject(data, "state", job_state_name(state));
    return data;
}

void job_set_state(Job *job, JobState state, const char *message) {
    JobStatistics change = {0};
    change.jobs[job->state]--;
    change.jobs[state]++;
    bulletin_count(&job->ledger->bulletin, &change);
    job->state = state;
    Status *status = &job->status;
    status->pausing = false;
    status->finished_at = job_state_is_final(state) ? (int64_t)clock_unix() : 0;
    if (state == JOB_RUNNING && !status->started_at)
        status->started_at = (int64_t)clock_unix();
    status->progress.eta_seconds = state == JOB_SUCCEEDED ? 0 : NAN;
    job_add_event(job, "state", job_state_json(state), "%s", message);
    news_of_state(job, message);
    if (!job->ledger->quiet)
        log_line("%s %s: %s", job->id.text, job_state_name(state), message);
    job_update_queue(job);
    journal_hurry(&job->ledger->journal);
}

void job_fail(Job *job, cJSON *failure) {
    job_put(job, &job->status.error, failure);
    job_set_state(job, JOB_FAILED, json_string(failure, "message", "Failed."));
}

void job_set_aside(Job *job, const char *message) {
    job_drop(job, &job->status.lost_hosts);
    job_set_state(job, job->status.pausing ? JOB_PAUSED : job_waiting_state(job), message);
}

void job_interrupt(Job *job, const char *message) {
    job->notes.owes_restart_event = true;
    job_set_aside(job, message);
}

void job_begin_export(Job *job, cJSON *order) {
    job->export_step = json_integer(order, "step", NO_STEP);
    job_put(job, &job->status.pending_export, order);
    job->notes.had_artifacts = job->has_artifacts;
    job->has_artifacts = false;
    job_update_queue(job);
}

void job_end_export(Job *job, cJSON *failure) {
    long long step = job->export_step;
    job->has_artifacts = !failure || (result_restore(job) && job->notes.had_artifacts);
    job->export_step = NO_STEP;
    cJSON *data = job->status.pending_export ? job->status.pending_export : cJSON_CreateObject();
    job->status.pending_export = NULL;
    const char *gguf = json_string(data, "gguf", NULL);
    json_set(data, "step", cJSON_CreateNumber((double)step));
    json_set(data, "error", failure ? cJSON_Duplicate(failure, true) : cJSON_CreateNull());
    if (failure)
        job_add_event(job, "export", data, "The export of step %lld failed: %s", step,
                      json_string(failure, "message", ""));
    else
        job_add_event(job, "export", data, "Exported step %lld%s in %s%s%s.", step,
                      json_bool(data, "merge", false) ? ", merged," : "", json_string(data, "dtype", "fp32"),
                      gguf ? ", and as GGUF in " : "", gguf ? gguf : "");
    cJSON_Delete(failure);
    job_update_queue(job);
}

void job_delete(Job *job) {
    JobStatistics change = {0};
    change.jobs[job->state] = -1;
    bulletin_count(&job->ledger->bulletin, &change);
    job->deleted = true;
    job_touch(job);
    job_update_queue(job);
    news_of_deletion(job);
    job_row_delete(&job->ledger->journal, job->ticket.job, job->id.text);
}
