// What children say (docs/protocol.md). A child may be confused or damaged, so nothing in a report is taken on trust.
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "jobs/checkpoints.h"
#include "jobs/run.h"
#include "runtime/common/base/utf8.h"

// For the others to exit, and for a failing rank's peers to tidy up and give their side.
static const double EXIT_GRACE_SECONDS = 2, ERROR_GRACE_SECONDS = 1;
enum { MAX_EVENT_TYPE = 48 };

typedef struct {
    Jobs *jobs;
    Run *run;
    int rank;
    const cJSON *report;
} Delivery;

static void copy_name(char *name, size_t size, const cJSON *object, const char *key) {
    snprintf(name, size, "%s", json_string(object, key, ""));
    utf8_repair(name, strlen(name));
}

static Vitals *vitals_of(const Delivery *delivery) {
    return &delivery->run->attempt.crew.vitals[delivery->rank];
}

static bool take_hello(const Delivery *delivery, Error *error) {
    int64_t version = json_integer(delivery->report, "protocol", 0);
    if (version != PROTOCOL_VERSION)
        return fail(error, ERROR_INTERNAL, "it speaks version %lld and the server version %d: restart the server",
                    (long long)version, PROTOCOL_VERSION);
    Member *member = &delivery->run->attempt.crew.members[delivery->rank];
    member->greeted = true;
    member->pid = json_integer(delivery->report, "pid", member->pid);
    if (json_get(delivery->report, "host") && !member->joined) // or it has the name that the cluster knows it by
        copy_name(member->host, sizeof member->host, delivery->report, "host");
    vitals_of(delivery)->advanced_at = delivery->jobs->now;
    return true;
}

static bool take_pulse(const Delivery *delivery, Error *error) {
    (void)error;
    const cJSON *pulse = delivery->report, *progress = json_get(pulse, "progress");
    const cJSON *collective = json_get(pulse, "collective");
    Vitals *vitals = vitals_of(delivery);
    int64_t work = json_integer(pulse, "work", vitals->work);
    if (work != vitals->work)
        vitals->advanced_at = delivery->jobs->now;
    vitals->work = work;
    vitals->waiting = json_bool(pulse, "waiting", false);
    if (vitals->waiting)
        vitals->waited_at = delivery->jobs->now;
    copy_name(vitals->phase, sizeof vitals->phase, pulse, "phase");
    vitals->step = json_integer(pulse, "step", 0);
    vitals->progress.done = json_integer(progress, "done", 0);
    vitals->progress.total = json_integer(progress, "total", 0);
    copy_name(vitals->progress.unit, sizeof vitals->progress.unit, progress, "unit");
    vitals->collective.sequence = json_integer(collective, "sequence", 0);
    vitals->collective.bytes = json_integer(collective, "bytes", 0);
    vitals->collective.history = json_integer(collective, "history", 0);
    copy_name(vitals->collective.operation, sizeof vitals->collective.operation, collective, "operation");
    return true;
}

// A type goes unescaped into streams, and clients act on the supervisor's own.
static bool is_free_event_type(const char *type) {
    static const char *const RESERVED[] = {"metrics", "evaluation", "checkpoint", "state",
                                           "plan",    "restarted",  "export",     "warning"};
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
        job_warn(delivery->jobs, job, own_data, message);
    else
        job_add_event(delivery->jobs, job, is_free_event_type(type) ? type : "notice", own_data, "%s", message);
    return true;
}

static bool take_rendezvous(const Delivery *delivery, Error *error) {
    Attempt *attempt = &delivery->run->attempt;
    if (!attempt->rendezvous)
        attempt->rendezvous = cJSON_Duplicate(delivery->report, true);
    return attempt->rendezvous || fail_memory(error);
}

static const cJSON *require_object(const Delivery *delivery, const char *key, Error *error) {
    const cJSON *member = json_get(delivery->report, key);
    if (cJSON_IsObject(member))
        return member;
    error_set(error, ERROR_INTERNAL, "its `%s` has no `%s`", json_string(delivery->report, "type", ""), key);
    return NULL;
}

static bool take_plan(const Delivery *delivery, Error *error) {
    if (!require_object(delivery, "plan", error))
        return false;
    Attempt *attempt = &delivery->run->attempt;
    cJSON_Delete(attempt->plan);
    attempt->plan = cJSON_Duplicate(delivery->report, true);
    return attempt->plan || fail_memory(error);
}

static bool take_resumed(const Delivery *delivery, Error *error) {
    if (delivery->run->attempt.resumed)
        return fail(error, ERROR_INTERNAL, "it sent `resumed` twice");
    delivery->run->attempt.resumed = checkpoint_go_back(delivery->jobs, delivery->run->job, delivery->report, error);
    return delivery->run->attempt.resumed;
}

static bool take_execution(const Delivery *delivery, Error *error) {
    const cJSON *execution = require_object(delivery, "execution", error);
    if (!execution)
        return false;
    Job *job = delivery->run->job;
    run_set_execution(delivery->jobs, delivery->run, cJSON_Duplicate(execution, true));
    job->notes.layout_workers = delivery->run->workers;
    job->notes.layout_on_gpus = delivery->run->on_gpus;
    job->notes.layout_memory_limit = json_integer(job->spec, "memory_limit_bytes", 0);
    return true;
}

// From this attempt's pace, which takes in evaluations and saves; at first, from the one step there is.
static double seconds_left(const Delivery *delivery, const cJSON *record, int64_t step) {
    Attempt *attempt = &delivery->run->attempt;
    double now = delivery->jobs->now;
    if (!attempt->first_step) {
        attempt->first_step = step;
        attempt->first_step_at = now;
    }
    double pace = now > attempt->first_step_at
                      ? (now - attempt->first_step_at) / (double)(step - attempt->first_step)
                      : json_number(record, "batch_tokens", NAN) / json_number(record, "tokens_per_second", NAN);
    return pace * (json_number(json_get(delivery->run->job->status, "plan"), "total_steps", NAN) - (double)step);
}

static int64_t bounded_count(const cJSON *record, const char *key) {
    int64_t count = json_integer(record, key, 0);
    return count >= 0 && count <= UINT32_MAX ? count : 0;
}

static bool take_metrics(const Delivery *delivery, Error *error) {
    const cJSON *record = require_object(delivery, "record", error);
    if (!record)
        return false;
    Job *job = delivery->run->job;
    int64_t step = json_integer(record, "step", 0);
    if (step != job_step(job) + 1)
        return fail(error, ERROR_INTERNAL, "it reported step %lld after step %lld", (long long)step,
                    (long long)job_step(job));
    job_add_record(delivery->jobs, job, RECORD_METRICS, "metrics", record, NULL);
    job_set_progress(delivery->jobs, job, record, seconds_left(delivery, record, step));
    job_note_step(job, step);
    bulletin_count(&delivery->jobs->bulletin, &(JobStatistics){.steps = 1,
                                                               .examples = bounded_count(record, "batch_examples"),
                                                               .tokens = bounded_count(record, "batch_tokens")});
    return true;
}

static bool take_evaluation(const Delivery *delivery, Error *error) {
    const cJSON *record = require_object(delivery, "record", error);
    if (!record)
        return false;
    Job *job = delivery->run->job;
    Buffer served = {0};
    job_add_record(delivery->jobs, job, RECORD_EVALUATION, "evaluation", record, &served);
    job_set(delivery->jobs, job, "last_evaluation", cJSON_Parse(buffer_text(&served)));
    if (json_bool(delivery->report, "best", false))
        job_set(delivery->jobs, job, "best_evaluation", cJSON_Parse(buffer_text(&served)));
    buffer_free(&served);
    return true;
}

static bool take_checkpoint(const Delivery *delivery, Error *error) {
    int64_t step = json_integer(delivery->report, "step", NO_STEP), reached = job_step(delivery->run->job);
    if (step != reached)
        return fail(error, ERROR_INTERNAL, "it reported a checkpoint of step %lld at step %lld", (long long)step,
                    (long long)reached);
    checkpoint_add(delivery->jobs, delivery->run->job, delivery->report);
    return true;
}

static bool take_done(const Delivery *delivery, Error *error) {
    if (delivery->run->task == TASK_PREPARE && !delivery->run->attempt.plan)
        return fail(error, ERROR_INTERNAL, "it sent `done` without a plan");
    vitals_of(delivery)->finished = true;
    if (delivery->rank > 0)
        return true;
    delivery->run->attempt.result_step = json_integer(delivery->report, "step", NO_STEP);
    run_set_verdict(delivery->jobs, delivery->run, VERDICT_DONE, EXIT_GRACE_SECONDS);
    return true;
}

static bool take_paused(const Delivery *delivery, Error *error) {
    if (!delivery->run->attempt.crew.members[0].told_pause)
        return fail(error, ERROR_INTERNAL, "it paused without being asked to");
    vitals_of(delivery)->finished = true;
    if (delivery->rank == 0)
        run_set_verdict(delivery->jobs, delivery->run, VERDICT_PAUSED, EXIT_GRACE_SECONDS);
    return true;
}

static bool take_error(const Delivery *delivery, Error *error) {
    (void)error;
    const cJSON *report = delivery->report;
    Fault fault = {.rank = delivery->rank, .step = json_integer(report, "step", 0), .exit_status = -1};
    copy_name(fault.phase, sizeof fault.phase, report, "phase");
    error_set_field(&fault.error, error_code_from_name(json_string(report, "code", NULL)),
                    json_string(report, "param", ""), "%s", json_string(report, "message", "no cause was given"));
    vitals_of(delivery)->finished = true;
    run_blame(delivery->jobs, delivery->run, &fault, ERROR_GRACE_SECONDS);
    return true;
}

static bool take_exited(const Delivery *delivery, Error *error) {
    (void)error;
    Fault fault = run_describe_exit(delivery->run, delivery->rank, delivery->report);
    run_blame_observed(delivery->jobs, delivery->run, &fault, fault.signal == SIGTERM ? ERROR_GRACE_SECONDS : 0);
    return true;
}

// Reports from any other sender are ignored, like unknown types.
typedef enum { FROM_ANY, FROM_PREPARATION, FROM_RANK_0 } Sender;

static const struct {
    const char *type;
    bool (*take)(const Delivery *delivery, Error *error);
    Sender sender;
    bool follows_resumed;
} REPORTS[] = {
    {"metrics", take_metrics, FROM_RANK_0, true},
    {"evaluation", take_evaluation, FROM_RANK_0, true},
    {"checkpoint", take_checkpoint, FROM_RANK_0, true},
    {"resumed", take_resumed, FROM_RANK_0, false},
    {"execution", take_execution, FROM_RANK_0, false},
    {"plan", take_plan, FROM_PREPARATION, false},
    {"hello", take_hello, FROM_ANY, false},
    {"pulse", take_pulse, FROM_ANY, false},
    {"event", take_event, FROM_ANY, false},
    {"rendezvous", take_rendezvous, FROM_ANY, false},
    {"done", take_done, FROM_ANY, false},
    {"paused", take_paused, FROM_ANY, false},
    {"error", take_error, FROM_ANY, false},
    {"exited", take_exited, FROM_ANY, false},
};

static bool is_sender(const Run *run, int rank, Sender sender) {
    return sender == FROM_ANY || (rank == 0 && run->task == (sender == FROM_RANK_0 ? TASK_TRAIN : TASK_PREPARE));
}

static void blame_protocol(Jobs *jobs, Run *run, int rank, const Error *cause) {
    Vitals *vitals = run->attempt.crew.vitals;
    Fault fault = fault_at(vitals, rank);
    error_set(&fault.error, ERROR_INTERNAL, "rank %d of %s broke the protocol: %s", rank, run->order.program,
              cause->message);
    vitals[rank].finished = true;
    run_blame(jobs, run, &fault, 0);
}

void run_take_report(Jobs *jobs, Run *run, int rank, const cJSON *report) {
    Delivery delivery = {jobs, run, rank, report};
    if (vitals_of(&delivery)->finished)
        return;
    const char *type = json_string(report, "type", "");
    run->attempt.crew.members[rank].contact_at = jobs->now;
    if (run->attempt.command || strcmp(type, "beat") != 0) // a worker's agent beats even if the worker is stopped
        vitals_of(&delivery)->heard_at = jobs->now;
    if (run->attempt.command && command_take(jobs, run, rank, report))
        return;
    for (size_t i = 0; i < COUNT_OF(REPORTS); i++) {
        if (strcmp(type, REPORTS[i].type) != 0 || !is_sender(run, rank, REPORTS[i].sender))
            continue;
        Error error;
        if (REPORTS[i].follows_resumed && !run->attempt.resumed)
            error_set(&error, ERROR_INTERNAL, "it sent `%s` before `resumed`", type);
        else if (REPORTS[i].take(&delivery, &error))
            return;
        blame_protocol(jobs, run, rank, &error);
    }
}

bool run_receive(Jobs *jobs, Run *run, int rank) {
    Member *member = &run->attempt.crew.members[rank];
    if (member->descriptor < 0)
        return false;
    ChannelStatus status = channel_receive(&member->inbox, member->descriptor);
    Error error;
    cJSON *report;
    bool decoded;
    while ((decoded = channel_next(&member->inbox, &report, &error)) && report) {
        run_take_report(jobs, run, rank, report);
        cJSON_Delete(report);
    }
    if (!decoded && !run->attempt.crew.vitals[rank].finished)
        blame_protocol(jobs, run, rank, &error);
    if (!decoded || status == CHANNEL_CLOSED)
        member_hang_up(member);
    return decoded && status == CHANNEL_DATA;
}
