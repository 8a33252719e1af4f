#include "jobs/state/history.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "jobs/state/news.h"
#include "jobs/store/records.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/spec/review.h"

enum { MAX_WARNINGS = 100 };

void record_print(Buffer *out, int64_t id, const char *type, int64_t attempt, const cJSON *body) {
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

cJSON *event_create(cJSON *data, const char *message) {
    cJSON *event = cJSON_CreateObject();
    cJSON_AddStringToObject(event, "message", message);
    json_set(event, "data", data ? data : cJSON_CreateObject());
    return event;
}

cJSON *event_format(cJSON *data, const char *format, va_list arguments) {
    char message[4096];
    vsnprintf(message, sizeof message, format, arguments);
    return event_create(data, message);
}

size_t job_add_record(Job *job, RecordKind kind, const char *type, const cJSON *body) {
    int64_t id = ++job->notes.last_record;
    if (kind == RECORD_METRICS || kind == RECORD_EVALUATION)
        job->notes.last_result = id;
    Buffer text = {0};
    record_print(&text, id, type, job->status.attempt, body);
    job_require(job, !text.failed);
    Record record = {.id = id, .kind = kind, .type = type, .json = buffer_text(&text), .length = text.length};
    records_add(&job->ledger->journal, job->ticket.job, json_integer(body, "step", 0), &record);
    if (kind == RECORD_EVALUATION)
        job_put(job, &job->status.last_evaluation, cJSON_Parse(record.json));
    job_touch(job);
    buffer_free(&text);
    return record.length;
}

static void add_event(Job *job, const char *type, cJSON *event) {
    job_add_record(job, RECORD_EVENT, type, event);
    cJSON_Delete(event);
}

void job_add_event(Job *job, const char *type, cJSON *data, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_event(job, type, event_format(data, format, arguments));
    va_end(arguments);
}

void job_warn(Job *job, cJSON *data, const char *message) {
    cJSON *warnings = job->status.warnings;
    if (json_has_string(warnings, message)) {
        cJSON_Delete(data);
        return;
    }
    if (warnings && cJSON_GetArraySize(warnings) < MAX_WARNINGS)
        cJSON_AddItemToArray(warnings, cJSON_CreateString(message));
    job_add_event(job, "notice", data, "%s", message);
}

void job_warn_of_no_effect(Job *job, cJSON *data, const char *message) {
    cJSON *warning = job->status.warnings ? job->status.warnings->child : NULL;
    while (warning && !strstr(warning->valuestring, REVIEW_UNUSED_HEADING))
        warning = warning->next;
    if (!warning) {
        job_warn(job, data, message);
    } else if (strstr(warning->valuestring, message)) {
        cJSON_Delete(data);
    } else {
        Buffer joined = {0};
        buffer_printf(&joined, "%s. %s", message, warning->valuestring);
        job_require(job, !joined.failed && cJSON_SetValuestring(warning, joined.data));
        buffer_free(&joined);
        job_add_event(job, "notice", data, "%s", message);
    }
}

void job_note_restart(Job *job, int64_t step, int64_t reached, bool dropped_results, const char *format, ...) {
    if (!dropped_results && !job->notes.owes_restart_event)
        return;
    job->notes.owes_restart_event = false;
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "step", (double)step);
    cJSON_AddNumberToObject(data, "reached_step", (double)reached);
    va_list arguments;
    va_start(arguments, format);
    cJSON *event = event_format(data, format, arguments);
    va_end(arguments);
    news_of_restart(job, json_string(event, "message", ""));
    add_event(job, "restarted", event);
}
