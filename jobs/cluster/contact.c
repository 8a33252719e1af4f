// Ranks that join from other hosts, and hosts that fall silent.
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "jobs/cluster/remote.h"
#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/utf8.h"

static const double SHORTEST_SILENCE_SECONDS = 4, LONGEST_SILENCE_SECONDS = 15, BACKLOG_SECONDS = 0.3;

double remote_lost_seconds(const Run *run) {
    double half_stall = json_number(run->job->spec, "stall_timeout_seconds", INFINITY) / 2;
    return fmax(SHORTEST_SILENCE_SECONDS, fmin(half_stall, LONGEST_SILENCE_SECONDS));
}

double remote_agent_seconds(const Run *run) {
    return remote_lost_seconds(run) - 2;
}

static void welcome(Jobs *jobs, Run *run, int rank, const cJSON *join) {
    Member *member = &run->attempt.crew.members[rank];
    member->joined = true;
    member->contact_at = jobs->now;
    member->cores = (int)max_i64(1, json_integer(join, "cores", 1));
    if (!member->host[0])
        snprintf(member->host, sizeof member->host, "%s", json_string(join, "host", ""));
    utf8_repair(member->host, strlen(member->host));
    Path log = {0};
    if (launch_log_path(&run->order, rank, &log, &(Error){0}))
        member_mark_log(member, log.text);
    cJSON *message = channel_message("welcome");
    cJSON_AddStringToObject(message, "log", log.text);
    if (!job_is_command(run->job))
        cJSON_AddStringToObject(message, "worker", run->order.program);
    member_send(member, message);
}

static void group_by_host(Crew *crew) {
    int nodes = 0;
    for (Member *member = crew->members; member < crew->members + crew->size; member++) {
        member->node = nodes;
        for (const Member *other = crew->members; other < crew->members + crew->size; other++) {
            if (strcmp(other->host, member->host) != 0)
                continue;
            member->local_world++;
            member->local_rank += other < member;
            if (other < member)
                member->node = other->node;
        }
        nodes += member->local_rank == 0;
    }
}

// Returns how many have joined so far.
static int admit_ranks(Jobs *jobs, Run *run) {
    Crew *crew = &run->attempt.crew;
    int descriptor, joined = 0;
    for (cJSON *join; (join = gate_admit(run->attempt.gate, &descriptor)); cJSON_Delete(join)) {
        int64_t rank = json_integer(join, "rank", -1);
        if (rank < 0 || rank >= crew->size || crew->members[rank].joined) {
            close(descriptor);
            continue;
        }
        crew->members[rank].descriptor = descriptor;
        welcome(jobs, run, (int)rank, join);
    }
    for (int rank = 0; rank < crew->size; rank++)
        joined += crew->members[rank].joined;
    return joined;
}

static void blame_launch(Jobs *jobs, Run *run, int joined) {
    enum { QUOTED_BYTES = 700 };
    Crew *crew = &run->attempt.crew;
    Fault fault = {.rank = NO_RANK, .phase = "launching", .exit_status = -1};
    if (crew->processes->pid)
        error_set(&fault.error, ERROR_WORKER_STALLED, "ran for the %g s that --launch-timeout allows",
                  jobs->cluster.launch_seconds);
    else
        process_describe_end(crew->processes, &fault.error);
    Buffer output = {0};
    crew_log_tail(crew, &run->order, LOG_OF_LAUNCHER, &output);
    error_set(&fault.error, fault.error.code, "%s %s, and %d of %d ranks had joined%s%s",
              basename(jobs->cluster.program.text), fault.error.message, joined, crew->size, output.length ? ": " : "",
              buffer_text(&output) + (output.length > QUOTED_BYTES ? output.length - QUOTED_BYTES : 0));
    buffer_free(&output);
    run_blame(jobs, run, &fault, 0);
}

static void watch_launch(Jobs *jobs, Run *run) {
    Attempt *attempt = &run->attempt;
    int joined = admit_ranks(jobs, run);
    if (joined == attempt->crew.size) {
        gate_close(attempt->gate);
        attempt->gate = NULL;
        group_by_host(&attempt->crew);
    } else if (!attempt->crew.processes->pid || jobs->now - attempt->launched_at >= jobs->cluster.launch_seconds) {
        blame_launch(jobs, run, joined);
    }
}

// What is read just after a fault may have been sent before it.
static bool is_in_doubt(const Run *run, int rank) {
    const Attempt *attempt = &run->attempt;
    const Member *member = &attempt->crew.members[rank];
    return attempt->verdict == VERDICT_TRANSIENT_FAULT && member->joined && member->descriptor >= 0 &&
           !attempt->crew.vitals[rank].finished && member->contact_at <= attempt->verdict_at + BACKLOG_SECONDS;
}

bool remote_doubts_a_host(const Jobs *jobs, const Run *run) {
    if (journal_lasting_failure(&jobs->journal))
        return false; // beats go unread, and every host would soon seem lost
    for (int rank = 0; !run->attempt.gate && rank < run->attempt.crew.size; rank++)
        if (is_in_doubt(run, rank))
            return true;
    return false;
}

static void blame_host(Jobs *jobs, Run *run, int rank) {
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
                  member->host, remote_lost_seconds(run));
    run_blame_observed(jobs, run, &fault, 0);
}

void remote_watch(Jobs *jobs, Run *run) {
    Crew *crew = &run->attempt.crew;
    if (run->attempt.gate && run->stage == RUN_WORKING)
        watch_launch(jobs, run);
    for (int rank = 0; !run->attempt.gate && rank < crew->size; rank++) {
        const Member *member = &crew->members[rank];
        if (member->joined && !crew->vitals[rank].finished &&
            (member->descriptor < 0 || jobs->now - member->contact_at >= remote_lost_seconds(run)))
            blame_host(jobs, run, rank);
    }
}
