#include "jobs/kinds/command/messages.h"

#include <string.h>

#include "jobs/kinds/command/collectives.h"
#include "jobs/kinds/command/steps.h"
#include "jobs/run/reports.h"
#include "jobs/run/verdict.h"

// For the rank that failed first to exit too, or for the others' last reports to arrive.
static const double FAILURE_GRACE_SECONDS = 2;

static void take_phase(Run *run, int rank, const cJSON *report) {
    Vitals *vitals = &run->attempt.crew.vitals[rank];
    ProgramRank *own = &program_of(run)->ranks[rank];
    report_copy_text(vitals->phase, sizeof vitals->phase, report, "phase", "running");
    own->reports = true;
    own->patience_seconds = json_number(report, "patience_seconds", 0);
    own->said_waiting = json_bool(report, "waiting", false);
}

static bool take_report(const Delivery *delivery, Error *error) {
    (void)error;
    Run *run = delivery->run;
    int rank = delivery->rank;
    const cJSON *report = json_get(delivery->report, "report");
    Program *program = program_of(run);
    const char *type = json_string(report, "type", "");
    program->ranks[rank].said_waiting = false;
    if (strcmp(type, "step") == 0) {
        if (program->first_to_fail == rank)
            program->first_to_fail = NO_RANK; // the error was that of a process which it could do without
        program_take_step(run, rank, report);
    } else if (strcmp(type, "phase") == 0) {
        take_phase(run, rank, report);
    } else if (strcmp(type, "plan") == 0) {
        program_take_plan(run, report);
    } else if (strcmp(type, "evaluation") == 0) {
        program_take_evaluation(run, report);
    } else if (strcmp(type, "collective") == 0) {
        program_take_collective(run, rank, report);
    } else if (strcmp(type, "notice") == 0) {
        rations_offer_event(&program->rations, "notice", NULL, "%s", json_string(report, "message", ""));
    } else if (strcmp(type, "error") == 0 && program->first_to_fail == NO_RANK) {
        program->first_to_fail = rank;
        report_copy_text(program->failure, sizeof program->failure, report, "message", "");
    }
    Vitals *vitals = sender_vitals(delivery);
    vitals->advanced_at = run->site->now;
    vitals->waiting = program->ranks[rank].said_waiting;
    return true;
}

static bool take_beat(const Delivery *delivery, Error *error) {
    (void)error;
    const Run *run = delivery->run;
    const cJSON *beat = delivery->report;
    ProgramRank *own = &program_of(run)->ranks[delivery->rank];
    Member *member = &run->attempt.crew.members[delivery->rank];
    Vitals *vitals = sender_vitals(delivery);
    vitals->heard_at = run->site->now; // a program has no pulse of its own
    int64_t output_bytes = json_integer(beat, "output_bytes", 0);
    if (output_bytes != own->output_bytes && (!own->reports || own->patience_seconds > 0)) {
        vitals->advanced_at = run->site->now;
        vitals->waiting = own->said_waiting;
    }
    own->output_bytes = output_bytes;
    member->pid = json_integer(beat, "pid", member->pid);
    if (json_get(beat, "pid") && strcmp(vitals->phase, "starting") == 0)
        strcpy(vitals->phase, "running");
    return true;
}

static bool take_trace(const Delivery *delivery, Error *error) {
    (void)error;
    cJSON **trace = &program_of(delivery->run)->ranks[delivery->rank].trace;
    cJSON_Delete(*trace);
    *trace = cJSON_Duplicate(delivery->report, true);
    return true;
}

static void take_success(Run *run, int rank) {
    Program *program = program_of(run);
    program->ranks[rank].succeeded = run->attempt.crew.vitals[rank].finished = true;
    if (program->first_to_fail == rank)
        program->first_to_fail = NO_RANK;
    program_record_steps(run);
    for (int other = 0; other < run->workers; other++)
        if (!program->ranks[other].succeeded)
            return;
    run_set_verdict(run, VERDICT_DONE, FAILURE_GRACE_SECONDS);
}

static void take_failure(Run *run, int rank, const cJSON *message) {
    const Program *program = program_of(run);
    Fault fault = run_describe_exit(run, rank, message);
    bool is_first = program->first_to_fail == rank;
    if (is_first && run->stage <= RUN_ENDING) {
        error_set(&fault.error, ERROR_WORKER_DIED, "%s (%s)", fault.error.message, program->failure);
        if (run->attempt.fault.error.code == ERROR_WORKER_DIED && !run->attempt.fault.host_lost)
            run->attempt.faulted = false; // this one takes its place
    }
    bool is_cause = (is_first || program->first_to_fail == NO_RANK) && !program_awaits_collective(run, rank);
    run_blame_observed(run, &fault, is_cause ? 0 : FAILURE_GRACE_SECONDS);
}

static bool take_exit(const Delivery *delivery, Error *error) {
    (void)error;
    Run *run = delivery->run;
    if (json_integer(delivery->report, "exit_status", -1) == 0 && run->stage <= RUN_ENDING)
        take_success(run, delivery->rank);
    else
        take_failure(run, delivery->rank, delivery->report);
    rations_catch_up(&program_of(run)->rations, true);
    return true;
}

const ReportHandler AGENT_MESSAGES[] = {
    {"report", .take = take_report},
    {"beat", .take = take_beat},
    {"trace", .take = take_trace},
    {"exited", .take = take_exit},
    {0},
};
