#include "jobs/state/news.h"

#include <stdio.h>

#include "jobs/state/job_text.h"
#include "jobs/store/change_rows.h"
#include "jobs/store/event_file_rows.h"
#include "jobs/store/notification_rows.h"
#include "runtime/common/base/clock.h"

enum { NOTIFICATION_ID_DIGITS = 24 };

void news_spread(const Ledger *ledger) {
    if (ledger->on_change)
        ledger->on_change(ledger->context, EVERY_JOB);
    eventfd_write(ledger->wake_courier, 1);
    eventfd_write(ledger->wake_plotter, 1);
}

static void spread(Journal *journal, const SqlValue *values) {
    (void)values;
    news_spread(journal->owner.context);
}

void news_print_change(const Job *job, const char *type, const char *message, Buffer *out) {
    buffer_printf(out, "{\"type\":\"%s\",\"time\":%.3f", type, clock_unix());
    json_print_text_member(out, "job_id", job->id.text);
    json_print_text_member(out, "name", job->spec.name);
    json_print_text_member(out, "message", message);
    buffer_printf(out, ",\"data\":{\"state\":\"%s\"}}", job_state_name(job->state));
}

static void add_change(Job *job, const char *type, const char *message) {
    Buffer text = {0};
    news_print_change(job, type, message, &text);
    job_require(job, !text.failed);
    change_row_add(&job->ledger->journal, type, buffer_text(&text));
    buffer_free(&text);
}

// In the shape that Standard Webhooks advises.
static void print_notification(const Job *job, const char *type, const char *message, Buffer *out) {
    char timestamp[32];
    time_t now = (time_t)job->status.updated_at;
    strftime(timestamp, sizeof timestamp, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &(struct tm){0}));
    buffer_printf(out, "{\"type\":\"%s\",\"timestamp\":\"%s\",\"data\":", type, timestamp);
    job_print_summary(job, message, out);
    buffer_append_text(out, "}");
}

static void notify(Job *job, const char *what, const char *message) {
    if (!job->spec.webhook)
        return;
    char type[32];
    snprintf(type, sizeof type, "job.%s", what);
    job->status.updated_at = (int64_t)clock_unix();
    Buffer body = {0};
    print_notification(job, type, message, &body);
    ResourceId id = {0};
    Error error;
    job_require(job, !body.failed && resource_id_create("msg_", NOTIFICATION_ID_DIGITS, &id, &error));
    // One that this server may not send is kept all the same, since the next may.
    const char *receiver = receivers_match(&job->ledger->receivers, job->spec.webhook, &error);
    notification_row_add(&job->ledger->journal, &(NotificationRow){.job = job->ticket.job,
                                                                   .id = id.text,
                                                                   .type = type,
                                                                   .receiver = receiver ? receiver : "",
                                                                   .url = job->spec.webhook,
                                                                   .body = buffer_text(&body),
                                                                   .created_at = job->status.updated_at,
                                                                   .due = clock_unix()});
    buffer_free(&body);
}

static void renew_event_file(Job *job) {
    if (job->spec.tensorboard)
        event_file_row_renew(&job->ledger->journal, job->ticket.job);
}

void news_of_state(Job *job, const char *message) {
    add_change(job, "state", message);
    if (job->state == JOB_RUNNING)
        renew_event_file(job);
    if (job_state_is_final(job->state))
        notify(job, job_state_name(job->state), message);
    journal_after(&job->ledger->journal, spread);
}

void news_of_restart(Job *job, const char *message) {
    renew_event_file(job);
    notify(job, "restarted", message);
    journal_after(&job->ledger->journal, spread);
}

void news_of_deletion(Job *job) {
    add_change(job, "deleted", "Deleted.");
    journal_after(&job->ledger->journal, spread);
}
