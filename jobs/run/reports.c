#include "jobs/run/reports.h"

#include <signal.h>
#include <string.h>

#include "jobs/run/verdict.h"
#include "jobs/state/history.h"

// For the others to exit, and for a failing rank's peers to tidy up and give their side.
static const double EXIT_GRACE_SECONDS = 2, ERROR_GRACE_SECONDS = 1;
enum { MAX_EVENT_TYPE = 48 };

static bool take_hello(const Delivery *delivery, Error *error) {
    Run *run = delivery->run;
    return member_take_hello(&run->attempt.crew, delivery->rank, delivery->report, run->site->now, error);
}

static bool take_pulse(const Delivery *delivery, Error *error) {
    (void)error;
    vitals_take_pulse(sender_vitals(delivery), delivery->report, delivery->run->site->now);
    return true;
}

// A type goes unescaped into streams, and clients act on the supervisor's own.
static bool is_free_event_type(const char *type) {
    static const char *const RESERVED[] = {
        "metrics",   "evaluation", "checkpoint", "state",           "plan",
        "restarted", "export",     "warning",    "webhook_delayed", "webhook_failed"};
    for (size_t i = 0; i < COUNT_OF(RESERVED); i++)
        if (strcmp(type, RESERVED[i]) == 0)
            return false;
    size_t length = strspn(type, "abcdefghijklmnopqrstuvwxyz0123456789_");
    return length > 0 && length <= MAX_EVENT_TYPE && !type[length];
}

static bool take_event(const Delivery *delivery, Error *error) {
    (void)error;
    const char *type = json_string(delivery->report, "event", ""),
               *message = json_string(delivery->report, "message", "");
    const cJSON *data = json_get(delivery->report, "data");
    Job *job = delivery->run->job;
    cJSON *own_data = cJSON_IsObject(data) ? cJSON_Duplicate(data, true) : NULL;
    if (strcmp(type, "warning") == 0)
        job_warn(job, own_data, message);
    else if (strcmp(type, "no_effect") == 0)
        job_warn_of_no_effect(job, own_data, message);
    else
        job_add_event(job, is_free_event_type(type) ? type : "notice", own_data, "%s", message);
    return true;
}

static bool take_rendezvous(const Delivery *delivery, Error *error) {
    Attempt *attempt = &delivery->run->attempt;
    if (!attempt->rendezvous)
        attempt->rendezvous = cJSON_Duplicate(delivery->report, true);
    return attempt->rendezvous || fail_memory(error);
}

const cJSON *report_require_object(const Delivery *delivery, const char *key, Error *error) {
    const cJSON *member = json_get(delivery->report, key);
    if (cJSON_IsObject(member))
        return member;
    error_set(error, ERROR_INTERNAL, "its `%s` has no `%s`", json_string(delivery->report, "type", ""), key);
    return NULL;
}

// It shows work that no pulse has: a rank that was starting at its last one must not leave the others looking stalled.
static void take_last_word(const Delivery *delivery) {
    Vitals *vitals = sender_vitals(delivery);
    vitals->finished = true;
    vitals->advanced_at = delivery->run->site->now;
}

bool report_take_done(const Delivery *delivery, Error *error) {
    (void)error;
    take_last_word(delivery);
    if (delivery->rank > 0)
        return true;
    delivery->run->attempt.result_step = json_integer(delivery->report, "step", NO_STEP);
    run_set_verdict(delivery->run, VERDICT_DONE, EXIT_GRACE_SECONDS);
    return true;
}

static bool take_paused(const Delivery *delivery, Error *error) {
    if (!delivery->run->attempt.crew.members[0].told_pause)
        return fail(error, ERROR_INTERNAL, "it paused without being asked to");
    take_last_word(delivery);
    if (delivery->rank == 0)
        run_set_verdict(delivery->run, VERDICT_PAUSED, EXIT_GRACE_SECONDS);
    return true;
}

static bool take_error(const Delivery *delivery, Error *error) {
    (void)error;
    const cJSON *report = delivery->report;
    Fault fault = {.rank = delivery->rank, .step = json_integer(report, "step", 0), .exit_status = -1};
    report_copy_text(fault.phase, sizeof fault.phase, report, "phase", "");
    error_from_json(report, &fault.error);
    take_last_word(delivery);
    run_blame(delivery->run, &fault, ERROR_GRACE_SECONDS);
    return true;
}

static bool take_exited(const Delivery *delivery, Error *error) {
    (void)error;
    Fault fault = run_describe_exit(delivery->run, delivery->rank, delivery->report);
    run_blame_observed(delivery->run, &fault, fault.signal == SIGTERM ? ERROR_GRACE_SECONDS : 0);
    return true;
}

static const ReportHandler OF_EVERY_KIND[] = {
    {"hello", .take = take_hello},           {"pulse", .take = take_pulse},      {"event", .take = take_event},
    {"rendezvous", .take = take_rendezvous}, {"done", .take = report_take_done}, {"paused", .take = take_paused},
    {"error", .take = take_error},           {"exited", .take = take_exited},    {0},
};

static const ReportHandler *find_handler(const ReportHandler *table, const char *type) {
    for (; table && table->type; table++)
        if (strcmp(table->type, type) == 0)
            return table;
    return NULL;
}

static void blame_protocol(Run *run, int rank, const Error *cause) {
    Vitals *vitals = run->attempt.crew.vitals;
    Fault fault = fault_at(vitals, rank);
    error_set(&fault.error, ERROR_INTERNAL, "rank %d of %s broke the protocol: %s", rank, run->order.program,
              cause->message);
    vitals[rank].finished = true;
    run_blame(run, &fault, 0);
}

void run_take_report(Run *run, int rank, const cJSON *report) {
    Delivery delivery = {run, rank, report};
    if (sender_vitals(&delivery)->finished)
        return;
    const char *type = json_string(report, "type", "");
    run->attempt.crew.members[rank].contact_at = run->site->now;
    if (strcmp(type, "beat") != 0) // an agent beats even if its worker is stopped
        sender_vitals(&delivery)->heard_at = run->site->now;
    const ReportHandler *own = find_handler(run->kind->reports, type);
    const ReportHandler *handler = own ? own : find_handler(OF_EVERY_KIND, type);
    if (!handler || (handler->from_rank_0 && rank > 0))
        return;
    Error error;
    if (handler->follows_resumed && !run->attempt.resumed)
        error_set(&error, ERROR_INTERNAL, "it sent `%s` before `resumed`", type);
    else if (handler->take(&delivery, &error))
        return;
    blame_protocol(run, rank, &error);
}

bool run_receive(Run *run, int rank) {
    Member *member = &run->attempt.crew.members[rank];
    if (member->descriptor < 0)
        return false;
    ChannelStatus status = channel_receive(&member->inbox, member->descriptor);
    Error error;
    cJSON *report;
    bool decoded;
    while ((decoded = channel_next(&member->inbox, &report, &error)) && report) {
        run_take_report(run, rank, report);
        cJSON_Delete(report);
    }
    if (!decoded && !run->attempt.crew.vitals[rank].finished)
        blame_protocol(run, rank, &error);
    if (!decoded || status == CHANNEL_CLOSED)
        member_hang_up(member);
    return decoded && status == CHANNEL_DATA;
}
