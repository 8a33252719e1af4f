#include "jobs/supervise/hosts.h"

#include <signal.h>
#include <string.h>

#include "jobs/launch/joining.h"
#include "jobs/launch/launcher.h"
#include "jobs/run/verdict.h"
#include "runtime/common/base/arithmetic.h"

static const double BACKLOG_SECONDS = 0.3;
// Agents give up this much before their host counts as lost, so that none is still writing when the next attempt
// starts.
static const double AGENT_MARGIN_SECONDS = 2;

bool hosts_launch(Run *run, Error *error) {
    const Job *job = run->job;
    ClusterOrder spread = {
        .cluster = &run->site->cluster,
        .job_id = job->id.text,
        .nodes = run->nodes,
        .gpus_per_worker = run->on_gpus ? spec_gpus_per_worker(&job->spec) : 0,
        .lost_hosts = job->status.lost_hosts,
        // A new name each time, since hosts may remember an old file or its absence.
        .ticket =
            store_path(job->ledger->store, "jobs/%s/ticket-%lld.json", job->id.text, (long long)job->notes.launches),
        .contact_seconds = run_lost_seconds(run) - AGENT_MARGIN_SECONDS,
    };
    run->attempt.launched_at = run->site->now;
    return launch_on_cluster(&run->attempt.crew, &run->order, &spread, error);
}

static void blame_launch(Run *run, int joined) {
    enum { QUOTED_BYTES = 700 };
    Crew *crew = &run->attempt.crew;
    Fault fault = {.rank = NO_RANK, .phase = "launching", .exit_status = -1};
    if (crew->processes->pid)
        error_set(&fault.error, ERROR_WORKER_STALLED, "ran for the %g s that --launch-timeout allows",
                  run->site->cluster.launch_seconds);
    else
        process_describe_end(crew->processes, &fault.error);
    Buffer output = {0};
    crew_log_tail(crew, &run->order, LOG_OF_LAUNCHER, &output);
    error_set(&fault.error, fault.error.code, "%s %s, and %d of %d ranks had joined%s%s",
              basename(run->site->cluster.program.text), fault.error.message, joined, crew->size,
              output.length ? ": " : "",
              buffer_text(&output) + (output.length > QUOTED_BYTES ? output.length - QUOTED_BYTES : 0));
    buffer_free(&output);
    run_blame(run, &fault, 0);
}

static void watch_launch(Run *run) {
    Crew *crew = &run->attempt.crew;
    int joined = crew_admit(crew, &run->order, run->site->now);
    bool late = run->site->now - run->attempt.launched_at >= run->site->cluster.launch_seconds;
    if (joined < crew->size && (late || !crew->processes->pid))
        blame_launch(run, joined);
}

// What is read just after a fault may have been sent before it.
static bool is_in_doubt(const Run *run, int rank) {
    const Attempt *attempt = &run->attempt;
    const Member *member = &attempt->crew.members[rank];
    return attempt->verdict == VERDICT_TRANSIENT_FAULT && member->joined && member->descriptor >= 0 &&
           !attempt->crew.vitals[rank].finished && member->contact_at <= attempt->verdict_at + BACKLOG_SECONDS;
}

bool hosts_in_doubt(const Run *run) {
    if (journal_lasting_failure(&run->site->ledger->journal))
        return false; // beats go unread, and every host would soon seem lost
    for (int rank = 0; !run->attempt.crew.gate && rank < run->attempt.crew.size; rank++)
        if (is_in_doubt(run, rank))
            return true;
    return false;
}

static void blame_host(Run *run, int rank) {
    Attempt *attempt = &run->attempt;
    const Member *member = &attempt->crew.members[rank];
    // The other ranks only met the loss: the launcher ended them, or their collective broke.
    if (attempt->fault.signal == SIGTERM || is_in_doubt(run, rank))
        attempt->faulted = false;
    attempt->crew.vitals[rank].finished = true;
    Fault fault = fault_at(attempt->crew.vitals, rank);
    fault.host_lost = true;
    if (member->descriptor < 0)
        error_set(&fault.error, ERROR_WORKER_DIED, "was lost with its host %s, whose connection closed", member->host);
    else
        error_set(&fault.error, ERROR_WORKER_DIED, "was lost with its host %s, which has not answered for %g s",
                  member->host, run_lost_seconds(run));
    run_blame_observed(run, &fault, 0);
}

void hosts_watch(Run *run) {
    Crew *crew = &run->attempt.crew;
    if (run->attempt.crew.gate && run->stage == RUN_WORKING)
        watch_launch(run);
    for (int rank = 0; !run->attempt.crew.gate && rank < crew->size; rank++) {
        const Member *member = &crew->members[rank];
        if (member->joined && !crew->vitals[rank].finished &&
            (member->descriptor < 0 || run->site->now - member->contact_at >= run_lost_seconds(run)))
            blame_host(run, rank);
    }
}

void hosts_avoid_lost(Run *run) {
    const Fault *fault = &run->attempt.fault;
    Job *job = run->job;
    cJSON **lost = &job->status.lost_hosts;
    bool has_spare = cluster_usable_hosts(&run->site->cluster, *lost) > run->nodes;
    if (!fault->host_lost || (run->nodes == 1 && !has_spare))
        return;
    if (!*lost)
        *lost = cJSON_CreateArray();
    job_require(job, cJSON_AddItemToArray(*lost, cJSON_CreateString(run->attempt.crew.members[fault->rank].host)));
    job_touch(job);
    // A host has no GPUs to spare, and a user's program would train differently with fewer ranks.
    if (has_spare || (run->on_gpus && run->kind->process == PROCESS_AGENT))
        return;
    if (run->on_gpus)
        run->workers = (int)min_i64(run->workers, divide_up(run->workers, run->nodes) * (run->nodes - 1));
    run->nodes--;
}
