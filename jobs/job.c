#include "jobs/job.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/internal.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

static const char *const STATE_NAMES[JOB_STATE_COUNT] = {
    [JOB_PREPARING] = "preparing", [JOB_QUEUED] = "queued", [JOB_RUNNING] = "running",    [JOB_PAUSED] = "paused",
    [JOB_SUCCEEDED] = "succeeded", [JOB_FAILED] = "failed", [JOB_CANCELLED] = "cancelled"};

static const char INSERT_RECORD[] = "INSERT INTO records (job, id, kind, step, type, json) VALUES (?, ?, ?, ?, ?, ?)";

const char *job_state_name(JobState state) {
    return STATE_NAMES[state];
}

JobState job_state_from_name(const char *name) {
    JobState state = 0;
    while (state < JOB_STATE_COUNT && strcmp(name, STATE_NAMES[state]) != 0)
        state++;
    return state;
}

bool job_state_is_final(JobState state) {
    return state == JOB_SUCCEEDED || state == JOB_FAILED || state == JOB_CANCELLED;
}

bool job_not_found(const char *id, Error *error) {
    return fail(error, ERROR_NOT_FOUND, "there is no job %.100s", id);
}

JobState job_first_state(const cJSON *spec) {
    return json_get(spec, "command") ? JOB_QUEUED : JOB_PREPARING;
}

bool job_is_command(const Job *job) {
    return json_get(job->spec, "command");
}

bool job_is_prepared(const Job *job) {
    return json_get(job->status, "plan") || job_is_command(job);
}

bool job_is_pausing(const Job *job) {
    return json_bool(job->status, "pausing", false);
}

int64_t job_step(const Job *job) {
    return json_integer(json_get(job->status, "progress"), "step", 0);
}

void job_note_step(Job *job, int64_t step) {
    if (step > job->notes.furthest_step) {
        job->notes.furthest_step = step;
        job->notes.restarts_in_a_row = 0;
    }
}

void job_forget_lost_hosts(Jobs *jobs, Job *job) {
    cJSON_DeleteItemFromObjectCaseSensitive(job->status, "lost_hosts");
    job_touch(jobs, job);
}

static cJSON *copy_or_null(const cJSON *value) {
    return value ? cJSON_Duplicate(value, true) : cJSON_CreateNull();
}

static cJSON *unix_time(void) {
    return cJSON_CreateNumber(floor(clock_unix()));
}

static cJSON *make_progress(const cJSON *spec, const cJSON *metrics, double eta_seconds) {
    static const char *const COUNTS[] = {"step", "epoch", "examples_seen", "tokens_seen", "target_tokens_seen"};
    cJSON *progress = cJSON_CreateObject();
    bool command = json_get(spec, "command"); // which may never report more than its steps
    for (size_t i = 0; i < COUNT_OF(COUNTS); i++)
        cJSON_AddNumberToObject(progress, COUNTS[i], json_number(metrics, COUNTS[i], command && i > 0 ? NAN : 0));
    if (command) {
        cJSON_AddNullToObject(progress, "num_examples");
        cJSON_AddNullToObject(progress, "total_steps");
    }
    double planned_batch = json_number(json_get(spec, "args"), "effective_batch_size", NAN);
    // NaN prints as null.
    cJSON_AddNumberToObject(progress, "effective_batch_size",
                            json_number(metrics, "effective_batch_size", planned_batch));
    cJSON_AddNumberToObject(progress, "loss", json_number(metrics, "loss", NAN));
    cJSON_AddNumberToObject(progress, "tokens_per_second", json_number(metrics, "tokens_per_second", NAN));
    cJSON_AddNumberToObject(progress, "eta_seconds", eta_seconds >= 0 ? ceil(eta_seconds) : NAN);
    return progress;
}

static cJSON *first_status(const char *id, const cJSON *spec, const cJSON *warnings) {
    static const char *const UNSET[] = {"started_at", "finished_at",     "plan",           "execution",
                                        "error",      "last_evaluation", "best_evaluation"};
    cJSON *status = cJSON_CreateObject();
    bool made = cJSON_AddStringToObject(status, "id", id) && cJSON_AddStringToObject(status, "object", "job") &&
                cJSON_AddStringToObject(status, "kind", json_get(spec, "command") ? "command" : "train") &&
                json_set(status, "name", copy_or_null(json_get(spec, "name"))) &&
                cJSON_AddStringToObject(status, "state", STATE_NAMES[job_first_state(spec)]) &&
                cJSON_AddFalseToObject(status, "pausing") && cJSON_AddNumberToObject(status, "attempt", 1) &&
                json_set(status, "created_at", unix_time()) && json_set(status, "updated_at", unix_time());
    for (size_t i = 0; made && i < COUNT_OF(UNSET); i++)
        made = cJSON_AddNullToObject(status, UNSET[i]);
    if (made && json_set(status, "progress", make_progress(spec, NULL, -1)) &&
        json_set(status, "warnings", copy_or_null(warnings)))
        return status;
    cJSON_Delete(status);
    return NULL;
}

static void print_record(Buffer *out, int64_t id, const char *type, int64_t attempt, const cJSON *body) {
    buffer_printf(out, "{\"id\":%lld,\"type\":\"%s\",\"attempt\":%lld,\"time\":", (long long)id, type,
                  (long long)attempt);
    json_print_number(out, json_number(body, "time", round(clock_unix() * 1e3) / 1e3));
    for (const cJSON *member = cJSON_IsObject(body) ? body->child : NULL; member; member = member->next) {
        const char *key = member->string;
        if (strcmp(key, "id") == 0 || strcmp(key, "type") == 0 || strcmp(key, "attempt") == 0 ||
            strcmp(key, "time") == 0)
            continue;
        buffer_append_text(out, ",");
        json_print_string(out, key, strlen(key));
        buffer_append_text(out, ":");
        json_print(out, member);
    }
    buffer_append_text(out, "}");
}

static cJSON *make_event(const char *message, cJSON *data) {
    cJSON *event = cJSON_CreateObject();
    cJSON_AddStringToObject(event, "message", message);
    json_set(event, "data", data ? data : cJSON_CreateObject());
    return event;
}

static cJSON *state_data(JobState state) {
    cJSON *data = cJSON_CreateObject();
    cJSON_AddStringToObject(data, "state", STATE_NAMES[state]);
    return data;
}

bool job_insert(Database *database, const char *id, const cJSON *spec, const cJSON *warnings, Ticket *ticket,
                Error *error) {
    cJSON *status = first_status(id, spec, warnings),
          *event = make_event("Accepted.", state_data(job_first_state(spec)));
    Buffer status_text = {0}, spec_text = {0}, event_text = {0};
    json_print(&status_text, status);
    json_print(&spec_text, spec);
    print_record(&event_text, 1, "state", 1, event);
    bool printed = status && event && !status_text.failed && !spec_text.failed && !event_text.failed;
    if (printed) {
        database_query(database, "INSERT INTO jobs (id, state, status, notes) VALUES (?, ?, ?, '{\"last_record\":1}')",
                       sql_text(id), sql_text(STATE_NAMES[job_first_state(spec)]), sql_text(status_text.data));
        ticket->job = row_integer_or(database_query(database, "SELECT last_insert_rowid()"), 0);
        database_query(database, "INSERT INTO specs (job, priority, device, workers, gpus, spec) VALUES (?,?,?,?,?,?)",
                       sql_integer(ticket->job), sql_integer(ticket->priority), sql_integer(ticket->device),
                       sql_integer(ticket->workers), sql_integer((int64_t)ticket->gpus), sql_text(spec_text.data));
        database_query(database, INSERT_RECORD, sql_integer(ticket->job), sql_integer(1), sql_integer(RECORD_EVENT),
                       sql_integer(0), sql_text("state"), sql_text(event_text.data));
    }
    buffer_free(&status_text);
    buffer_free(&spec_text);
    buffer_free(&event_text);
    cJSON_Delete(status);
    cJSON_Delete(event);
    return printed || fail_memory(error);
}

void job_touch(Jobs *jobs, Job *job) {
    job->batch = journal_touch(&jobs->journal);
}

void job_set(Jobs *jobs, Job *job, const char *key, cJSON *value) {
    job_touch(jobs, job);
    jobs->journal.incomplete |= !json_set(job->status, key, value);
}

void job_set_progress(Jobs *jobs, Job *job, const cJSON *metrics, double eta_seconds) {
    job_set(jobs, job, "progress", make_progress(job->spec, metrics, eta_seconds));
}

int64_t job_add_record(Jobs *jobs, Job *job, RecordKind kind, const char *type, const cJSON *body, Buffer *copy) {
    int64_t id = ++job->notes.last_record;
    if (kind == RECORD_METRICS || kind == RECORD_EVALUATION)
        job->notes.last_result = id;
    Buffer own = {0}, *text = copy ? copy : &own;
    print_record(text, id, type, json_integer(job->status, "attempt", 1), body);
    jobs->journal.incomplete |= text->failed;
    journal_write(jobs, INSERT_RECORD, sql_integer(job->ticket.job), sql_integer(id), sql_integer(kind),
                  sql_integer(json_integer(body, "step", 0)), sql_text(type), sql_text(buffer_text(text)));
    job_touch(jobs, job);
    buffer_free(&own);
    return id;
}

cJSON *job_format_event(cJSON *data, const char *format, va_list arguments) {
    char message[4096];
    vsnprintf(message, sizeof message, format, arguments);
    return make_event(message, data);
}

void job_add_event(Jobs *jobs, Job *job, const char *type, cJSON *data, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    cJSON *event = job_format_event(data, format, arguments);
    va_end(arguments);
    job_add_record(jobs, job, RECORD_EVENT, type, event, NULL);
    cJSON_Delete(event);
}

void job_warn(Jobs *jobs, Job *job, cJSON *data, const char *message) {
    enum { MAX_WARNINGS = 100 };
    cJSON *warnings = cJSON_GetObjectItemCaseSensitive(job->status, "warnings"), *known;
    cJSON_ArrayForEach(known, warnings) {
        if (cJSON_IsString(known) && strcmp(known->valuestring, message) == 0) {
            cJSON_Delete(data);
            return;
        }
    }
    if (warnings && cJSON_GetArraySize(warnings) < MAX_WARNINGS)
        cJSON_AddItemToArray(warnings, cJSON_CreateString(message));
    job_add_event(jobs, job, "notice", data, "%s", message);
}

Lane job_lane(const Jobs *jobs, const Job *job) {
    if (job->run || job->deleted)
        return LANE_COUNT;
    if (job->export_step != NO_STEP)
        return LANE_EXPORT;
    if (job->state == JOB_QUEUED)
        return schedule_lane(&job->ticket, &jobs->fleet);
    return job->state == JOB_PREPARING ? LANE_PREPARE : LANE_COUNT;
}

void job_update_queue(Jobs *jobs, Job *job) {
    bulletin_withdraw(&jobs->bulletin, &job->ticket);
    Lane lane = job_lane(jobs, job);
    if (lane != LANE_COUNT)
        jobs->journal.incomplete |= !bulletin_enqueue(&jobs->bulletin, lane, &job->ticket);
    jobs->queue_changed = true;
    supervisor_wake(jobs);
}

void job_set_state(Jobs *jobs, Job *job, JobState state, const char *message) {
    JobStatistics change = {0};
    change.jobs[job->state]--;
    change.jobs[state]++;
    bulletin_count(&jobs->bulletin, &change);
    job->state = state;
    job_set(jobs, job, "state", cJSON_CreateString(STATE_NAMES[state]));
    job_set(jobs, job, "pausing", cJSON_CreateFalse());
    job_set(jobs, job, "finished_at", job_state_is_final(state) ? unix_time() : cJSON_CreateNull());
    if (state == JOB_RUNNING && !json_get(job->status, "started_at"))
        job_set(jobs, job, "started_at", unix_time());
    json_set(cJSON_GetObjectItemCaseSensitive(job->status, "progress"), "eta_seconds",
             state == JOB_SUCCEEDED ? cJSON_CreateNumber(0) : cJSON_CreateNull());
    job_add_event(jobs, job, "state", state_data(state), "%s", message);
    if (!jobs->quiet)
        log_line("%s %s: %s", job->id.text, STATE_NAMES[state], message);
    job_update_queue(jobs, job);
    journal_hurry(&jobs->journal);
}

cJSON *job_error_json(const Error *error) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "code", error_code_name(error->code));
    cJSON_AddStringToObject(json, "message", error->message);
    if (error->param[0])
        cJSON_AddStringToObject(json, "param", error->param);
    return json;
}

void job_fail(Jobs *jobs, Job *job, cJSON *failure) {
    job_set_state(jobs, job, JOB_FAILED, json_string(failure, "message", "Failed."));
    job_set(jobs, job, "error", failure);
}
