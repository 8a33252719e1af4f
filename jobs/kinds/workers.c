#include "jobs/kinds/workers.h"

#include <math.h>

#include "jobs/run/verdict.h"

const char *workers_program(const Run *run) {
    if (run->on_gpus)
        return "lockstep-worker-cuda";
    return run->nodes && run->workers > 1 ? "lockstep-worker-mpi" : "lockstep-worker-cpu";
}

// Starting CUDA or NCCL shows no progress for as long as it takes.
static bool is_starting_gpus(const Run *run) {
    const Crew *crew = &run->attempt.crew;
    for (int rank = 0; run->on_gpus && rank < crew->size; rank++)
        if (rank_is_starting(&crew->vitals[rank]))
            return true;
    return false;
}

// A slow start excuses no silence: the pulse has a thread of its own.
static double stall_limit(const Run *run) {
    const Crew *crew = &run->attempt.crew;
    double limit = run_stall_seconds(run), silence = 0;
    for (int rank = 0; rank < crew->size; rank++)
        if (crew->members[rank].greeted)
            silence = fmax(silence, run->site->now - crew->vitals[rank].heard_at);
    return is_starting_gpus(run) && silence < limit ? fmax(limit, run->job->spec.gpu_start_timeout_seconds) : limit;
}

// Lets a rank that waits in a collective tell a slow peer from a stuck one.
static void relay_progress(Run *run) {
    Attempt *attempt = &run->attempt;
    double interval = fmin(1, run->job->spec.stall_timeout_seconds / 8);
    bool advanced = is_starting_gpus(run);
    for (int rank = 0; rank < attempt->crew.size; rank++)
        advanced |= attempt->crew.vitals[rank].advanced_at > attempt->relayed_at;
    if (attempt->crew.size < 2 || !advanced || run->site->now - attempt->relayed_at < interval)
        return;
    attempt->relayed_at = run->site->now;
    for (Member *member = attempt->crew.members; member < attempt->crew.members + attempt->crew.size; member++)
        if (member->started && !member->outbox.length)
            member_send(member, channel_message("advancing"));
}

void workers_watch(Run *run) {
    const Crew *crew = &run->attempt.crew;
    Fault fault;
    if (diagnose_mismatch(crew->vitals, crew->size, &fault))
        run_blame(run, &fault, 0);
    else if (diagnose_stall(crew->vitals, crew->size, run->site->now, stall_limit(run), &fault))
        run_blame_observed(run, &fault, 0);
    if (!run_is_held_back(run))
        relay_progress(run);
}
