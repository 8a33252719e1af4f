#include "jobs/kinds/command/silence.h"

#include <math.h>
#include <string.h>

#include "jobs/run/verdict.h"
#include "jobs/state/history.h"

static const double QUIET_SECONDS = 30, TRACE_SECONDS = 3;
// Where the spec sets no limit, it is at least QUIET_SECONDS and stretches for a program that reports seldom.
static const double STEPS_IN_LIMIT = 10, LONGEST_STRETCH_SECONDS = 1800;

// From the least to the most telling.
typedef enum { CLUE_FINISHED, CLUE_IN_COLLECTIVE, CLUE_IN_BACKWARD, CLUE_ELSEWHERE, CLUE_STOPPED } Clue;

const char *program_stack(const Program *program, int rank) {
    const char *stack = json_string(program->ranks[rank].trace, "stack", "");
    return *stack ? stack : NULL;
}

// Sets `frame` to the innermost line of the rank's stack, and returns its length.
static int innermost_frame(const Program *program, int rank, const char **frame) {
    const char *stack = program_stack(program, rank), *found = stack ? strstr(stack, "File \"") : NULL;
    *frame = found ? found : "";
    return (int)strcspn(*frame, "\n");
}

static bool frame_has(const Program *program, int rank, const char *text) {
    const char *frame;
    int length = innermost_frame(program, rank, &frame);
    return memmem(frame, (size_t)length, text, strlen(text));
}

static Clue clue_of(const Run *run, int rank) {
    const Program *program = program_of(run);
    if (run->attempt.crew.vitals[rank].finished)
        return CLUE_FINISHED;
    if (json_bool(program->ranks[rank].trace, "stopped", true))
        return CLUE_STOPPED;
    if (program->ranks[rank].said_waiting || frame_has(program, rank, "/torch/distributed/") ||
        frame_has(program, rank, "/torch/nn/parallel/"))
        return CLUE_IN_COLLECTIVE;
    return frame_has(program, rank, "/torch/autograd/") ? CLUE_IN_BACKWARD : CLUE_ELSEWHERE; // which reduces gradients
}

static bool is_behind(const Vitals *a, const Vitals *b) {
    return a->step != b->step ? a->step < b->step : a->advanced_at < b->advanced_at;
}

// Marks the ranks that wait. The message is a predicate, as for run_blame_observed.
static Fault diagnose(Run *run, double seconds) {
    Vitals *vitals = run->attempt.crew.vitals;
    int culprit = 0, waiting = 0;
    Clue worst = CLUE_FINISHED;
    for (int rank = 0; rank < run->workers; rank++) {
        Clue clue = clue_of(run, rank);
        waiting += vitals[rank].waiting = clue == CLUE_IN_COLLECTIVE;
        if (clue > worst || (clue == worst && is_behind(&vitals[rank], &vitals[culprit]))) {
            culprit = rank;
            worst = clue;
        }
    }
    Fault fault = fault_at(vitals, culprit);
    if (worst == CLUE_IN_COLLECTIVE && waiting > 1) {
        fault.rank = NO_RANK;
        error_set(&fault.error, ERROR_WORKER_STALLED, "all waited %.3g s for each other", seconds);
        return fault;
    }
    Buffer text = {0};
    const char *frame;
    int length = innermost_frame(program_of(run), culprit, &frame);
    buffer_printf(&text, "%smade no progress for %.3g s", worst == CLUE_STOPPED ? "was stopped and " : "", seconds);
    if (waiting && worst != CLUE_IN_COLLECTIVE)
        buffer_printf(&text, " while %d other%s waited in a collective", waiting, waiting == 1 ? "" : "s");
    if (length)
        buffer_printf(&text, " (%.*s)", length, frame);
    error_set(&fault.error, ERROR_WORKER_STALLED, "%s", buffer_text(&text));
    buffer_free(&text);
    return fault;
}

static bool any_reports(const Run *run) {
    for (int rank = 0; rank < run->workers; rank++)
        if (program_of(run)->ranks[rank].reports)
            return true;
    return false;
}

static double default_limit(const Run *run) {
    const Program *program = program_of(run);
    double limit = fmin(fmax(QUIET_SECONDS, STEPS_IN_LIMIT * program->longest_step_seconds), LONGEST_STRETCH_SECONDS);
    bool watched = false;
    for (const ProgramRank *rank = program->ranks; rank < program->ranks + run->workers; rank++) {
        watched |= rank->reports && !rank->succeeded;
        limit = fmax(limit, rank->succeeded ? 0 : rank->patience_seconds);
    }
    return watched ? limit : INFINITY;
}

// Asks the agents for stacks, and returns whether they have answered or had their time.
static bool trace_ranks(Run *run) {
    Program *program = program_of(run);
    bool asking = program->traced_at == 0, answered = true;
    if (asking)
        program->traced_at = run->site->now;
    for (int rank = 0; rank < run->workers; rank++) {
        if (asking) {
            cJSON_Delete(program->ranks[rank].trace);
            program->ranks[rank].trace = NULL;
            member_send(&run->attempt.crew.members[rank], channel_message("trace"));
        }
        answered &= program->ranks[rank].trace || run->attempt.crew.vitals[rank].finished;
    }
    return answered || run->site->now - program->traced_at >= TRACE_SECONDS;
}

static void warn(Run *run, Fault *fault, double limit) {
    run_word_fault(run, fault);
    job_add_event(run->job, "worker_quiet", run_describe_fault(run, fault), "%s. %s", fault->error.message,
                  limit > 1e6 ? "It runs on, since the spec sets no stall_timeout_seconds."
                              : "It is ended if that lasts until the stall limit.");
}

void program_check_silence(Run *run) {
    Program *program = program_of(run);
    double active_at = 0;
    for (int rank = 0; rank < run->workers; rank++)
        active_at = fmax(active_at, run->attempt.crew.vitals[rank].advanced_at);
    double quiet = run->site->now - active_at;
    double limit = run->job->spec.has.stall_timeout_seconds ? run_stall_seconds(run) : default_limit(run);
    // Each warning makes the next rarer, for a program that is simply slow.
    double warning = ldexp(any_reports(run) ? QUIET_SECONDS : fmin(QUIET_SECONDS, limit / 2), program->warnings);
    if (quiet < limit && (quiet < warning || program->warned_at > active_at)) {
        program->traced_at = 0;
        return;
    }
    if (!trace_ranks(run))
        return;
    Fault fault = diagnose(run, quiet >= limit ? limit : warning);
    if (quiet >= limit) {
        run_blame_observed(run, &fault, 0);
        return;
    }
    warn(run, &fault, limit);
    program->warned_at = run->site->now;
    program->warnings++;
}
