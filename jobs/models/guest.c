#include "jobs/models/guest.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/launch/local.h"
#include "jobs/launch/vitals.h"
#include "jobs/run/briefing.h"
#include "jobs/state/checkpoints.h"
#include "jobs/state/residence.h"
#include "runtime/common/base/log.h"

static const double WAIT_SECONDS = 120;

static bool name_weights(Guest *guest, const Job *job, Error *error) {
    int64_t step = guest->key.step;
    Path checkpoint = store_checkpoint_path(job->ledger->store, job->id.text, step);
    return (cJSON_AddNumberToObject(guest->start, "step", (double)step) &&
            (!checkpoint_find(job, step) || cJSON_AddStringToObject(guest->start, "checkpoint", checkpoint.text))) ||
           fail_memory(error);
}

Guest *guest_create(Site *site, const Job *job, WeightsKey key, Error *error) {
    Guest *guest = malloc(sizeof *guest);
    if (!guest) {
        fail_memory(error);
        return NULL;
    }
    *guest = (Guest){.site = site,
                     .key = key,
                     .start = channel_message("start"),
                     .order = {.log_folder = store_path(site->ledger->store, "jobs/%s/logs", job->id.text),
                               .log_name = guest->log_name},
                     .wants_cpu = job->spec.device == SPEC_DEVICE_CPU,
                     .stall_seconds = job->spec.stall_timeout_seconds,
                     .gpu_start_seconds = job->spec.gpu_start_timeout_seconds,
                     .deadline = site->now + WAIT_SECONDS};
    snprintf(guest->name, sizeof guest->name, "%s@%lld", job->id.text, (long long)key.step);
    snprintf(guest->log_name, sizeof guest->log_name, "model-%lld.log", (long long)key.step);
    if (start_add_job(job, "answer", site->cores, guest->start, error) && name_weights(guest, job, error))
        return guest;
    guest_free(guest);
    return NULL;
}

void guest_free(Guest *guest) {
    crew_free(&guest->crew);
    cJSON_Delete(guest->start);
    free(guest);
}

static void enter(Guest *guest, GuestStage stage) {
    guest->stage = stage;
    guest->site->ledger->queue_changed = true;
}

// Questions

static void drop_question(Guest *guest, int index) {
    question_release(guest->questions[index]);
    guest->question_count--;
    for (; index < guest->question_count; index++)
        guest->questions[index] = guest->questions[index + 1];
    guest->used_at = guest->site->now;
    guest->site->ledger->queue_changed |= !guest->question_count;
}

bool guest_ask(Guest *guest, Question *question, Error *error) {
    if (guest->question_count == GUEST_MAX_QUESTIONS)
        return fail(error, ERROR_QUEUE_FULL, "%s is at its limit of %d requests at a time; try again later",
                    guest->name, GUEST_MAX_QUESTIONS);
    if (guest->stage == GUEST_READY)
        member_send_encoded(guest->crew.members, question_message(question));
    guest->questions[guest->question_count++] = question;
    guest->used_at = guest->site->now;
    return true;
}

static void withdraw_closed(Guest *guest) {
    for (int index = guest->question_count; index-- > 0;) {
        if (!question_is_closed(guest->questions[index]))
            continue;
        if (guest->stage == GUEST_READY) {
            cJSON *message = channel_message("withdrawn");
            cJSON_AddStringToObject(message, "id", question_id(guest->questions[index]));
            member_send(guest->crew.members, message);
        }
        drop_question(guest, index);
    }
}

// Coming and going

static void leave(Guest *guest) {
    if (guest->stage >= GUEST_LEAVING)
        return;
    crew_kill(&guest->crew);
    guest->deadline = guest->site->now + CREW_REAP_SECONDS;
    enter(guest, GUEST_LEAVING);
}

void guest_dismiss(Guest *guest, const Error *reason) {
    while (guest->question_count) {
        question_fail(guest->questions[0], reason);
        drop_question(guest, 0);
    }
    leave(guest);
}

void guest_launch(Guest *guest, GpuSet gpu) {
    guest->gpu = gpu;
    guest->deadline = INFINITY;
    guest->order.program = gpu ? "lockstep-worker-cuda" : "lockstep-worker-cpu";
    enter(guest, GUEST_LOADING);
    Error error;
    if (!crew_create(&guest->crew, 1, guest->site->now, &error) ||
        !launch_on_this_host(&guest->crew, &guest->order, &error))
        guest_dismiss(guest, &error);
}

void guest_retire(Guest *guest, double seconds) {
    guest->retiring = true;
    guest->deadline = fmin(guest->deadline, guest->site->now + seconds);
    if (!guest->question_count)
        leave(guest);
}

// What its process says

static bool take_hello(Guest *guest, const cJSON *report, Error *error) {
    if (!member_take_hello(&guest->crew, 0, report, guest->site->now, error))
        return false;
    cJSON *start = cJSON_Duplicate(guest->start, true);
    if (!start)
        return fail_memory(error);
    if (guest->gpu)
        cJSON_AddNumberToObject(start, "gpu", gpu_at(guest->gpu, 0));
    member_send(guest->crew.members, start);
    return true;
}

// A checkpoint may be pruned, or the result replaced, between a question and the end of loading.
static bool check_still_kept(const Guest *guest, Error *error) {
    Ledger *ledger = guest->site->ledger;
    const Job *job = job_load_number(ledger, guest->key.job, error);
    bool kept = job && weights_find(job, guest->key.step, &(WeightsKey){0}, error);
    ledger_unload_idle(ledger);
    return kept;
}

static bool take_ready(Guest *guest, Error *error) {
    // Every result has the same folder, so it may have read another's weights.
    if (!json_get(guest->start, "checkpoint") && !check_still_kept(guest, error))
        return false;
    enter(guest, GUEST_READY);
    for (int index = 0; index < guest->question_count; index++)
        member_send_encoded(guest->crew.members, question_message(guest->questions[index]));
    return true;
}

// Takes ownership of the report. Its question may have been withdrawn.
static void take_answer(Guest *guest, cJSON *report) {
    int index = 0;
    while (index < guest->question_count &&
           strcmp(question_id(guest->questions[index]), json_string(report, "id", "")) != 0)
        index++;
    if (index == guest->question_count) {
        cJSON_Delete(report);
        return;
    }
    const cJSON *refusal = json_get(report, "error");
    bool is_last = refusal || json_bool(report, "last", false);
    if (refusal) {
        Error error;
        error_from_json(refusal, &error);
        question_fail(guest->questions[index], &error);
        cJSON_Delete(report);
    } else {
        question_answer(guest->questions[index], report);
    }
    if (is_last)
        drop_question(guest, index);
}

static bool take_error(Guest *guest, const cJSON *report, Error *error) {
    if (guest->stage == GUEST_LOADING && !check_still_kept(guest, error))
        return false;
    error_from_json(report, error);
    if (error->code != ERROR_OUT_OF_MEMORY || guest->stage != GUEST_LOADING || !guest->has_company)
        return fail_within(error, error->code, "%s", guest->name);
    guest->needs_alone = true;
    leave(guest);
    return true;
}

// Takes ownership of the report.
static bool take_report(Guest *guest, cJSON *report, Error *error) {
    const char *type = json_string(report, "type", "");
    guest->crew.vitals->heard_at = guest->site->now;
    if (strcmp(type, "answer") == 0) {
        take_answer(guest, report);
        return true;
    }
    bool taken = true;
    if (strcmp(type, "hello") == 0)
        taken = take_hello(guest, report, error);
    else if (strcmp(type, "pulse") == 0)
        vitals_take_pulse(guest->crew.vitals, report, guest->site->now);
    else if (strcmp(type, "ready") == 0 && guest->stage == GUEST_LOADING)
        taken = take_ready(guest, error);
    else if (strcmp(type, "error") == 0)
        taken = take_error(guest, report, error);
    cJSON_Delete(report);
    return taken;
}

bool guest_receive(Guest *guest) {
    Member *member = guest->crew.members;
    if (!guest_is_present(guest) || member->descriptor < 0)
        return false;
    ChannelStatus status = channel_receive(&member->inbox, member->descriptor);
    Error error;
    for (cJSON *report = NULL; guest_is_present(guest);) {
        if (!channel_next(&member->inbox, &report, &error) || (report && !take_report(guest, report, &error)))
            guest_dismiss(guest, &error);
        if (!report)
            break;
    }
    if (status == CHANNEL_CLOSED)
        member_hang_up(member);
    return status == CHANNEL_DATA;
}

// Watching

static void blame(Guest *guest, Error *error) {
    error_set(error, error->code, "the process of %s %s, in phase \"%s\"", guest->name, error->message,
              guest->crew.vitals->phase);
    log_line("%s", error->message);
    guest_dismiss(guest, error);
}

static void check_death(Guest *guest) {
    while (guest_receive(guest))
        continue; // it has no children that could write on
    if (!guest_is_present(guest))
        return;
    Error error;
    process_describe_end(guest->crew.processes, &error);
    blame(guest, &error);
}

static void check_pulse(Guest *guest) {
    Vitals *vitals = guest->crew.vitals;
    double now = guest->site->now, limit = guest->stall_seconds;
    if (guest->stage == GUEST_READY && !guest->question_count && rank_is_waiting(vitals, now))
        vitals->advanced_at = now;
    if (!guest->crew.members->greeted)
        limit = fmax(limit, CREW_LOAD_SECONDS);
    else if (guest->gpu && rank_is_starting(vitals) && now - vitals->heard_at < limit)
        limit = fmax(limit, guest->gpu_start_seconds);
    Fault fault;
    if (diagnose_stall(vitals, 1, now, limit, &fault))
        blame(guest, &fault.error);
}

static void check_deadline(Guest *guest) {
    Error error;
    if (guest->site->now < guest->deadline || guest->stage == GUEST_STUCK)
        return;
    if (guest->stage == GUEST_LEAVING) {
        log_line("the process of %s has not ended although it was killed", guest->name);
        enter(guest, GUEST_STUCK);
        error_set(&error, ERROR_WORKER_STALLED, "the process of %s cannot be ended", guest->name);
    } else if (guest->stage == GUEST_WAITING) {
        error_set(&error, ERROR_QUEUE_FULL, "%s waited %g s for a device; try again later", guest->name, WAIT_SECONDS);
    } else {
        error_set(&error, ERROR_QUEUE_FULL, "%s had to give its GPU to a job; try again", guest->name);
    }
    guest_dismiss(guest, &error);
}

// Only a model that did not fit beside another leaves with questions.
static void wait_again(Guest *guest) {
    crew_free(&guest->crew);
    guest->retiring = false;
    guest->deadline = guest->site->now + WAIT_SECONDS;
    enter(guest, GUEST_WAITING);
}

bool guest_advance(Guest *guest) {
    const Site *site = guest->site;
    bool gone = crew_reap(&guest->crew);
    withdraw_closed(guest);
    if (guest_is_present(guest))
        (gone ? check_death : check_pulse)(guest);
    // Loading is work for a client too.
    bool stays_idle =
        guest->stage == GUEST_READY && !guest->retiring && site->now - guest->used_at < site->idle_seconds;
    if (!guest->question_count && !stays_idle)
        leave(guest);
    if (guest->stage == GUEST_LEAVING && gone && guest->question_count)
        wait_again(guest);
    if (guest->stage < GUEST_LEAVING || !gone)
        check_deadline(guest);
    return guest->stage < GUEST_LEAVING || !gone;
}
