// A program that has gone quiet. Its ranks wait for each other, so only the silence of all means anything; their
// stacks then tell the one that is stuck from those that wait for it.
#include <math.h>
#include <string.h>

#include "jobs/command/command.h"
#include "jobs/run.h"

static const double QUIET_SECONDS = 30, TRACE_SECONDS = 3;
// Where the spec sets no limit, it is at least QUIET_SECONDS and stretches for a program that reports seldom.
static const double STEPS_IN_LIMIT = 10, LONGEST_STRETCH_SECONDS = 1800;

// From the least to the most telling.
typedef enum { SIGN_FINISHED, SIGN_IN_COLLECTIVE, SIGN_IN_BACKWARD, SIGN_ELSEWHERE, SIGN_STOPPED } Sign;

const char *command_stack(const Command *command, int rank) {
    const char *stack = json_string(command->ranks[rank].trace, "stack", "");
    return *stack ? stack : NULL;
}

// Sets `frame` to the innermost line of the rank's stack, and returns its length.
static int innermost_frame(const Command *command, int rank, const char **frame) {
    const char *stack = command_stack(command, rank), *found = stack ? strstr(stack, "File \"") : NULL;
    *frame = found ? found : "";
    return (int)strcspn(*frame, "\n");
}

static bool frame_has(const Command *command, int rank, const char *text) {
    const char *frame;
    int length = innermost_frame(command, rank, &frame);
    return memmem(frame, (size_t)length, text, strlen(text));
}

static Sign sign_of(const Run *run, int rank) {
    const Command *command = run->attempt.command;
    if (run->attempt.crew.vitals[rank].finished)
        return SIGN_FINISHED;
    if (json_bool(command->ranks[rank].trace, "stopped", true))
        return SIGN_STOPPED;
    if (command->ranks[rank].said_waiting || frame_has(command, rank, "/torch/distributed/") ||
        frame_has(command, rank, "/torch/nn/parallel/"))
        return SIGN_IN_COLLECTIVE;
    return frame_has(command, rank, "/torch/autograd/") ? SIGN_IN_BACKWARD : SIGN_ELSEWHERE; // which reduces gradients
}

static bool is_behind(const Vitals *a, const Vitals *b) {
    return a->step != b->step ? a->step < b->step : a->advanced_at < b->advanced_at;
}

// Marks the ranks that wait. The message is a predicate, as for run_blame_observed.
static Fault diagnose(Run *run, double seconds) {
    Vitals *vitals = run->attempt.crew.vitals;
    int culprit = 0, waiting = 0;
    Sign worst = SIGN_FINISHED;
    for (int rank = 0; rank < run->workers; rank++) {
        Sign sign = sign_of(run, rank);
        waiting += vitals[rank].waiting = sign == SIGN_IN_COLLECTIVE;
        if (sign > worst || (sign == worst && is_behind(&vitals[rank], &vitals[culprit]))) {
            culprit = rank;
            worst = sign;
        }
    }
    Fault fault = fault_at(vitals, culprit);
    if (worst == SIGN_IN_COLLECTIVE && waiting > 1) {
        fault.rank = NO_RANK;
        error_set(&fault.error, ERROR_WORKER_STALLED, "all waited %.3g s for each other", seconds);
        return fault;
    }
    Buffer text = {0};
    const char *frame;
    int length = innermost_frame(run->attempt.command, culprit, &frame);
    buffer_printf(&text, "%smade no progress for %.3g s", worst == SIGN_STOPPED ? "was stopped and " : "", seconds);
    if (waiting && worst != SIGN_IN_COLLECTIVE)
        buffer_printf(&text, " while %d other%s waited in a collective", waiting, waiting == 1 ? "" : "s");
    if (length)
        buffer_printf(&text, " (%.*s)", length, frame);
    error_set(&fault.error, ERROR_WORKER_STALLED, "%s", buffer_text(&text));
    buffer_free(&text);
    return fault;
}

static bool any_reports(const Run *run) {
    for (int rank = 0; rank < run->workers; rank++)
        if (run->attempt.command->ranks[rank].reports)
            return true;
    return false;
}

static double default_limit(const Run *run) {
    const Command *command = run->attempt.command;
    double limit = fmin(fmax(QUIET_SECONDS, STEPS_IN_LIMIT * command->longest_step_seconds), LONGEST_STRETCH_SECONDS);
    bool watched = false;
    for (const ProgramRank *rank = command->ranks; rank < command->ranks + run->workers; rank++) {
        watched |= rank->reports && !rank->succeeded;
        limit = fmax(limit, rank->succeeded ? 0 : rank->patience_seconds);
    }
    return watched ? limit : INFINITY;
}

// Asks the agents for stacks, and returns whether they have answered or had their time.
static bool trace_ranks(Jobs *jobs, Run *run) {
    Command *command = run->attempt.command;
    bool asking = command->traced_at == 0, answered = true;
    if (asking)
        command->traced_at = jobs->now;
    for (int rank = 0; rank < run->workers; rank++) {
        if (asking) {
            cJSON_Delete(command->ranks[rank].trace);
            command->ranks[rank].trace = NULL;
            member_send(&run->attempt.crew.members[rank], channel_message("trace"));
        }
        answered &= command->ranks[rank].trace || run->attempt.crew.vitals[rank].finished;
    }
    return answered || jobs->now - command->traced_at >= TRACE_SECONDS;
}

static void warn(Jobs *jobs, Run *run, Fault *fault, double limit) {
    run_word_fault(run, fault);
    job_add_event(jobs, run->job, "worker_quiet", run_describe_fault(run, fault), "%s. %s", fault->error.message,
                  limit > 1e6 ? "It runs on, since the spec sets no stall_timeout_seconds."
                              : "It is ended if that lasts until the stall limit.");
}

void command_check_silence(Jobs *jobs, Run *run, double timeout) {
    Command *command = run->attempt.command;
    double active_at = 0;
    for (int rank = 0; rank < run->workers; rank++)
        active_at = fmax(active_at, run->attempt.crew.vitals[rank].advanced_at);
    double quiet = jobs->now - active_at;
    double limit = json_get(run->job->spec, "stall_timeout_seconds") ? timeout : default_limit(run);
    // Each warning makes the next rarer, for a program that is simply slow.
    double warning = ldexp(any_reports(run) ? QUIET_SECONDS : fmin(QUIET_SECONDS, limit / 2), command->warnings);
    if (quiet < limit && (quiet < warning || command->warned_at > active_at)) {
        command->traced_at = 0;
        return;
    }
    if (!trace_ranks(jobs, run))
        return;
    Fault fault = diagnose(run, quiet >= limit ? limit : warning);
    if (quiet >= limit) {
        run_blame_observed(jobs, run, &fault, 0);
        return;
    }
    warn(jobs, run, &fault, limit);
    command->warned_at = jobs->now;
    command->warnings++;
}
