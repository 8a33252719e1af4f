#include "jobs/command/command.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/run.h"
#include "runtime/common/base/utf8.h"

// For the rank that failed first to exit too.
static const double FAILURE_GRACE_SECONDS = 2;

static cJSON *first_execution(const Run *run) {
    static const char *const UNKNOWN[] = {"precision", "micro_batch_size", "gradient_accumulation_steps",
                                          "micro_batch_tokens", "memory_bytes"};
    cJSON *execution = cJSON_CreateObject();
    cJSON_AddStringToObject(execution, "device", run->on_gpus ? "cuda" : "cpu");
    for (size_t i = 0; i < COUNT_OF(UNKNOWN); i++)
        cJSON_AddNullToObject(execution, UNKNOWN[i]);
    cJSON_AddNumberToObject(execution, "workers", run->workers);
    return execution;
}

bool command_begin(Jobs *jobs, Run *run, Error *error) {
    Command *command = calloc(1, sizeof *command + (size_t)run->workers * sizeof *command->ranks);
    if (!command)
        return fail_memory(error);
    command->first_to_fail = NO_RANK;
    command->stepped_at = command->rations.begun_at = jobs->now;
    run->attempt.command = command;
    run_set_execution(jobs, run, first_execution(run));
    if (job_step(run->job) == 0)
        command_go_back(jobs, run->job, 0); // otherwise the first step that it reports will tell how far
    return true;
}

void command_free(Command *command, int workers) {
    if (!command)
        return;
    for (int rank = 0; rank < workers; rank++)
        cJSON_Delete(command->ranks[rank].trace);
    rations_free(&command->rations);
    tally_free(&command->tally);
    free(command);
}

static void copy_text(char *text, size_t size, const char *from) {
    snprintf(text, size, "%s", from);
    utf8_repair(text, strlen(text));
}

static void take_phase(Run *run, int rank, const cJSON *report) {
    Vitals *vitals = &run->attempt.crew.vitals[rank];
    ProgramRank *own = &run->attempt.command->ranks[rank];
    copy_text(vitals->phase, sizeof vitals->phase, json_string(report, "phase", "running"));
    own->reports = true;
    own->patience_seconds = json_number(report, "patience_seconds", 0);
    own->said_waiting = json_bool(report, "waiting", false);
}

static void take_report(Jobs *jobs, Run *run, int rank, const cJSON *report) {
    Command *command = run->attempt.command;
    const char *type = json_string(report, "type", ""), *message = json_string(report, "message", "");
    command->ranks[rank].said_waiting = false;
    if (strcmp(type, "step") == 0) {
        if (command->first_to_fail == rank)
            command->first_to_fail = NO_RANK; // the error was that of a process which it could do without
        command_take_step(jobs, run, rank, report);
    } else if (strcmp(type, "phase") == 0) {
        take_phase(run, rank, report);
    } else if (strcmp(type, "plan") == 0) {
        command_take_plan(jobs, run, report);
    } else if (strcmp(type, "evaluation") == 0) {
        command_take_evaluation(jobs, run, report);
    } else if (strcmp(type, "notice") == 0) {
        rations_offer_event(jobs, run->job, &command->rations, "notice", NULL, "%s", message);
    } else if (strcmp(type, "error") == 0 && command->first_to_fail == NO_RANK) {
        command->first_to_fail = rank;
        copy_text(command->failure, sizeof command->failure, message);
    }
    Vitals *vitals = &run->attempt.crew.vitals[rank];
    vitals->advanced_at = jobs->now;
    vitals->waiting = command->ranks[rank].said_waiting;
}

static void take_beat(Jobs *jobs, Run *run, int rank, const cJSON *beat) {
    ProgramRank *own = &run->attempt.command->ranks[rank];
    Vitals *vitals = &run->attempt.crew.vitals[rank];
    Member *member = &run->attempt.crew.members[rank];
    int64_t output_bytes = json_integer(beat, "output_bytes", 0);
    if (output_bytes != own->output_bytes && (!own->reports || own->patience_seconds > 0)) {
        vitals->advanced_at = jobs->now;
        vitals->waiting = own->said_waiting;
    }
    own->output_bytes = output_bytes;
    member->pid = json_integer(beat, "pid", member->pid);
    if (json_get(beat, "pid") && strcmp(vitals->phase, "starting") == 0)
        strcpy(vitals->phase, "running");
}

static void take_success(Jobs *jobs, Run *run, int rank) {
    Command *command = run->attempt.command;
    command->ranks[rank].succeeded = run->attempt.crew.vitals[rank].finished = true;
    if (command->first_to_fail == rank)
        command->first_to_fail = NO_RANK;
    command_record_steps(jobs, run);
    for (int other = 0; other < run->workers; other++)
        if (!command->ranks[other].succeeded)
            return;
    run_set_verdict(jobs, run, VERDICT_DONE, FAILURE_GRACE_SECONDS);
}

static void take_failure(Jobs *jobs, Run *run, int rank, const cJSON *message) {
    const Command *command = run->attempt.command;
    Fault fault = run_describe_exit(run, rank, message);
    bool is_first = command->first_to_fail == rank;
    if (is_first && run->stage <= RUN_ENDING) {
        error_set(&fault.error, ERROR_WORKER_DIED, "%s (%s)", fault.error.message, command->failure);
        if (run->attempt.fault.error.code == ERROR_WORKER_DIED && !run->attempt.fault.host_lost)
            run->attempt.faulted = false; // this one takes its place
    }
    run_blame_observed(jobs, run, &fault, is_first || command->first_to_fail == NO_RANK ? 0 : FAILURE_GRACE_SECONDS);
}

static void take_exit(Jobs *jobs, Run *run, int rank, const cJSON *message) {
    if (json_integer(message, "exit_status", -1) == 0 && run->stage <= RUN_ENDING)
        take_success(jobs, run, rank);
    else
        take_failure(jobs, run, rank, message);
    rations_catch_up(jobs, run->job, &run->attempt.command->rations, true);
}

bool command_take(Jobs *jobs, Run *run, int rank, const cJSON *message) {
    const char *type = json_string(message, "type", "");
    if (strcmp(type, "report") == 0) {
        take_report(jobs, run, rank, json_get(message, "report"));
    } else if (strcmp(type, "beat") == 0) {
        take_beat(jobs, run, rank, message);
    } else if (strcmp(type, "trace") == 0) {
        cJSON **trace = &run->attempt.command->ranks[rank].trace;
        cJSON_Delete(*trace);
        *trace = cJSON_Duplicate(message, true);
    } else if (strcmp(type, "exited") == 0) {
        take_exit(jobs, run, rank, message);
    } else {
        return false;
    }
    return true;
}

void command_tend(Jobs *jobs, Run *run, double timeout) {
    command_record_steps(jobs, run);
    rations_catch_up(jobs, run->job, &run->attempt.command->rations, false);
    if (run->stage == RUN_WORKING)
        command_check_silence(jobs, run, timeout);
}
