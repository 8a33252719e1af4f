#include "jobs/run/verdict.h"

#include <math.h>
#include <stdio.h>

#include "jobs/state/lifecycle.h"
#include "runtime/common/base/arithmetic.h"

static const double SHORTEST_SILENCE_SECONDS = 4, LONGEST_SILENCE_SECONDS = 15;

void run_set_verdict(Run *run, Verdict verdict, double grace) {
    if (verdict > run->attempt.verdict)
        run->attempt.verdict = verdict;
    if (run->stage < RUN_ENDING) {
        run->stage = RUN_ENDING;
        run->attempt.verdict_at = run->site->now;
        run->deadline = run->site->now + grace;
    } else if (run->stage == RUN_ENDING) {
        run->deadline = fmin(run->deadline, run->site->now + grace);
    }
}

void run_blame(Run *run, const Fault *fault, double grace) {
    Attempt *attempt = &run->attempt;
    if (!attempt->faulted || fault_explains(fault, &attempt->fault))
        attempt->fault = *fault;
    attempt->faulted = true;
    run_set_verdict(run, fault_is_transient(&attempt->fault) ? VERDICT_TRANSIENT_FAULT : VERDICT_LASTING_FAULT, grace);
}

void run_word_fault(const Run *run, Fault *fault) {
    Error *error = &fault->error;
    if (run->attempt.resumed)
        fault->step = max_i64(fault->step, run->job->status.progress.step); // reports can be newer than the last pulse
    char subject[32] = "the ranks";
    if (fault->rank != NO_RANK)
        snprintf(subject, sizeof subject, "rank %d", fault->rank);
    if (run->kind->trains)
        error_set(error, error->code, "%s %s, in phase \"%s\" at step %lld", subject, error->message, fault->phase,
                  (long long)fault->step);
    else
        error_set(error, error->code, "%s %s, in phase \"%s\"", run->kind->subject, error->message, fault->phase);
}

void run_blame_observed(Run *run, Fault *fault, double grace) {
    run_word_fault(run, fault);
    run_blame(run, fault, grace);
}

void run_blame_server(Run *run, const Error *error) {
    run_blame(run, &(Fault){.error = *error, .rank = NO_RANK, .exit_status = -1}, 0);
}

Fault run_describe_death(Run *run, int rank, const Process *process) {
    Crew *crew = &run->attempt.crew;
    crew->vitals[rank].finished = true;
    Fault fault = fault_at(crew->vitals, rank);
    fault.signal = process->signal;
    fault.exit_status = process->exit_status;
    process_describe_end(process, &fault.error);
    return fault;
}

Fault run_describe_exit(Run *run, int rank, const cJSON *message) {
    Process process = {.signal = (int)json_integer(message, "signal", 0),
                       .exit_status = (int)json_integer(message, "exit_status", -1)};
    return run_describe_death(run, rank, &process);
}

cJSON *run_describe_fault(const Run *run, const Fault *fault) {
    cJSON *json = error_to_json(&fault->error);
    if (run->kind->trains && fault->rank != NO_RANK)
        cJSON_AddNumberToObject(json, "rank", fault->rank);
    if (run->nodes && fault->rank != NO_RANK)
        cJSON_AddStringToObject(json, "host", run->attempt.crew.members[fault->rank].host);
    if (run->kind->describe)
        run->kind->describe(run, fault, json);
    if (fault->phase[0])
        cJSON_AddStringToObject(json, "phase", fault->phase);
    if (run->kind->trains && fault->phase[0])
        cJSON_AddNumberToObject(json, "step", (double)fault->step);
    if (fault->signal)
        cJSON_AddNumberToObject(json, "signal", fault->signal);
    if (fault->exit_status >= 0)
        cJSON_AddNumberToObject(json, "exit_status", fault->exit_status);
    if (fault->rank != NO_RANK) {
        Buffer tail = {0};
        crew_log_tail(&run->attempt.crew, &run->order, fault->rank, &tail);
        cJSON_AddStringToObject(json, "log_tail", buffer_text(&tail));
        buffer_free(&tail);
    }
    return json;
}

static double spec_stall_seconds(const Spec *spec) {
    return spec->has.stall_timeout_seconds ? spec->stall_timeout_seconds : INFINITY;
}

double run_lost_seconds(const Run *run) {
    return fmax(SHORTEST_SILENCE_SECONDS, fmin(spec_stall_seconds(&run->job->spec) / 2, LONGEST_SILENCE_SECONDS));
}

double run_stall_seconds(const Run *run) {
    double limit = spec_stall_seconds(&run->job->spec);
    if (run->nodes)
        limit = fmax(limit, run_lost_seconds(run) + 1); // a lost host is the better diagnosis
    for (int rank = 0; rank < run->attempt.crew.size; rank++)
        if (!run->attempt.crew.members[rank].greeted)
            limit = fmax(limit, CREW_LOAD_SECONDS);
    return limit;
}
