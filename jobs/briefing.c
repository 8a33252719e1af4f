// What the supervisor tells ranks (docs/protocol.md), and what it shows of them.
#include <math.h>
#include <string.h>

#include "jobs/references.h"
#include "jobs/run.h"
#include "runtime/common/base/arithmetic.h"

static bool add_preparation(Jobs *jobs, const Job *job, cJSON *start, Error *error) {
    for (const cJSON *member = jobs->user_paths->child; member; member = member->next)
        json_set(start, member->string, cJSON_Duplicate(member, true));
    cJSON_AddStringToObject(start, "data_folder", store_folder(jobs->store));
    cJSON_AddStringToObject(start, "cache_folder", store_path(jobs->store, "cache").text);
    Database *database = store_begin_read(jobs->store, error);
    if (!database)
        return false;
    cJSON *references =
        references_resolve(jobs, database, job->spec, json_integer(job->status, "created_at", 0), error);
    bool added = references && (json_set(start, "references", references) || fail_memory(error));
    return store_end_read(jobs->store, database, added, error);
}

// An offer that lacked a checkpoint would get it taken for damaged, so this one checks its allocations.
static bool add_checkpoints(const Jobs *jobs, const Run *run, cJSON *start, Error *error) {
    const Job *job = run->job;
    cJSON *offered = cJSON_AddArrayToObject(start, "checkpoints");
    for (size_t i = job->saved_count; offered && i-- > 0;) {
        int64_t step = job->saved[i].step;
        if (run->task == TASK_EXPORT && step != job->export_step)
            continue;
        cJSON *checkpoint = cJSON_CreateObject();
        if (!cJSON_AddItemToArray(offered, checkpoint) || !cJSON_AddNumberToObject(checkpoint, "step", (double)step) ||
            !cJSON_AddStringToObject(checkpoint, "path", store_checkpoint_path(jobs->store, job->id.text, step).text))
            return fail_memory(error);
    }
    return offered || fail_memory(error);
}

static void add_last_layout(const Run *run, cJSON *start) {
    const Job *job = run->job;
    if (job->notes.layout_workers != run->workers || job->notes.layout_on_gpus != run->on_gpus ||
        job->notes.layout_memory_limit != json_integer(job->spec, "memory_limit_bytes", 0))
        return;
    json_set(start, "last_execution", cJSON_Duplicate(json_get(job->status, "execution"), true));
}

// The index on its host of the GPU that is number `place` among the job's there. A cluster's hosts are the job's alone.
static int gpu_index(const Run *run, int place) {
    return run->nodes ? place : gpu_at(run->gpus, place);
}

static int first_gpu(const Run *run, int rank) {
    return gpu_index(run, run->attempt.crew.members[rank].local_rank * spec_gpus_per_worker(run->job->spec));
}

// As under torchrun, ranks with one GPU each see all of their host's, and pick by LOCAL_RANK.
static void add_command(const Jobs *jobs, const Run *run, int rank, cJSON *start) {
    const Member *member = &run->attempt.crew.members[rank];
    int each = spec_gpus_per_worker(run->job->spec);
    int first = each > 1 ? member->local_rank * each : 0, count = each > 1 ? each : member->local_world;
    cJSON *gpus = cJSON_AddArrayToObject(start, "gpus");
    for (int place = first; gpus && run->on_gpus && place < first + count; place++)
        cJSON_AddItemToArray(gpus, cJSON_CreateNumber(gpu_index(run, place)));
    cJSON_AddNumberToObject(start, "node_rank", member->node);
    cJSON_AddNumberToObject(start, "nodes", run->nodes ? run->nodes : 1);
    cJSON_AddStringToObject(start, "base_folder", json_string(jobs->user_paths, "base_folder", "."));
}

static void add_place(const Run *run, int rank, cJSON *start) {
    const Member *member = &run->attempt.crew.members[rank];
    cJSON_AddNumberToObject(start, "rank", rank);
    cJSON_AddNumberToObject(start, "world", run->workers);
    cJSON_AddNumberToObject(start, "local_rank", member->local_rank);
    cJSON_AddNumberToObject(start, "local_world", member->local_world);
    if (!run->on_gpus)
        return;
    cJSON_AddNumberToObject(start, "gpu", first_gpu(run, rank));
    cJSON_AddBoolToObject(start, "peer_to_peer", !run->job->notes.without_peer_to_peer);
}

static bool fill_start(Jobs *jobs, const Run *run, int rank, cJSON *start, Error *error) {
    static const char *const TASKS[] = {[TASK_PREPARE] = "prepare", [TASK_TRAIN] = "train", [TASK_EXPORT] = "export"};
    const Job *job = run->job;
    const Member *member = &run->attempt.crew.members[rank];
    int64_t threads = max_i64(1, (run->nodes ? member->cores : jobs->cores) / member->local_world);
    cJSON_AddNumberToObject(start, "protocol", PROTOCOL_VERSION);
    cJSON_AddStringToObject(start, "task", TASKS[run->task]);
    cJSON_AddStringToObject(start, "job_id", job->id.text);
    cJSON_AddNumberToObject(start, "attempt", json_number(job->status, "attempt", 1));
    cJSON_AddStringToObject(start, "job_folder", store_path(jobs->store, "jobs/%s", job->id.text).text);
    cJSON_AddNumberToObject(start, "threads", (double)threads);
    if (!json_set(start, "spec", cJSON_CreateObjectReference(job->spec->child)))
        return fail_memory(error);
    if (run->task == TASK_PREPARE)
        return add_preparation(jobs, job, start, error);
    add_place(run, rank, start);
    if (job_is_command(job))
        add_command(jobs, run, rank, start);
    else if (run->task == TASK_TRAIN)
        add_last_layout(run, start);
    return add_checkpoints(jobs, run, start, error);
}

static void send_start(Jobs *jobs, Run *run, int rank) {
    Member *member = &run->attempt.crew.members[rank];
    cJSON *start = channel_message("start");
    Fault fault = {.rank = NO_RANK, .exit_status = -1};
    member->started = fill_start(jobs, run, rank, start, &fault.error);
    if (member->started) {
        member_send(member, start);
    } else {
        cJSON_Delete(start);
        run_blame(jobs, run, &fault, 0);
    }
}

// Lets a rank that waits in a collective tell a slow peer from a stuck one.
static void relay_progress(Jobs *jobs, Run *run) {
    Attempt *attempt = &run->attempt;
    double interval = fmin(1, json_number(run->job->spec, "stall_timeout_seconds", 30) / 8);
    bool advanced = run_is_starting_gpus(run);
    for (int rank = 0; rank < attempt->crew.size; rank++)
        advanced |= attempt->crew.vitals[rank].advanced_at > attempt->relayed_at;
    if (attempt->crew.size < 2 || !advanced || jobs->now - attempt->relayed_at < interval)
        return;
    attempt->relayed_at = jobs->now;
    for (Member *member = attempt->crew.members; member < attempt->crew.members + attempt->crew.size; member++)
        if (member->started && !member->outbox.length)
            member_send(member, channel_message("advancing"));
}

void run_brief(Jobs *jobs, Run *run) {
    Attempt *attempt = &run->attempt;
    bool pause = run->task == TASK_TRAIN && (job_is_pausing(run->job) || jobs->shutdown_deadline > 0);
    if (run_is_held_back(jobs, run))
        return;
    for (int rank = 0; run->stage == RUN_WORKING && rank < attempt->crew.size; rank++) {
        Member *member = &attempt->crew.members[rank];
        if (member->greeted && !member->started)
            send_start(jobs, run, rank);
        if (member->started && attempt->rendezvous && !member->told_rendezvous) {
            member_send(member, cJSON_Duplicate(attempt->rendezvous, true));
            member->told_rendezvous = true;
        }
        if (member->started && pause && !member->told_pause) {
            member_send(member, channel_message("pause"));
            member->told_pause = true;
        }
    }
    relay_progress(jobs, run);
}

static void print_text(Buffer *out, const char *key, const char *text) {
    buffer_printf(out, ",\"%s\":", key);
    json_print_string(out, text, strlen(text));
}

static void print_phase(Buffer *out, const Vitals *vitals) {
    print_text(out, "phase", vitals->phase);
    if (!vitals->progress.unit[0]) {
        buffer_append_text(out, ",\"phase_progress\":null");
        return;
    }
    buffer_printf(out, ",\"phase_progress\":{\"done\":%lld,\"total\":", (long long)vitals->progress.done);
    json_print_number(out, vitals->progress.total > 0 ? (double)vitals->progress.total : NAN);
    print_text(out, "unit", vitals->progress.unit);
    buffer_append_text(out, "}");
}

static void print_waiting(Buffer *out, const Crew *crew, int rank, double now) {
    const Vitals *vitals = &crew->vitals[rank];
    buffer_printf(out, ",\"waiting\":%s,\"waiting_for\":[", rank_is_waiting(vitals, now) ? "true" : "false");
    for (int other = 0, listed = 0; other < crew->size; other++)
        if (rank_waits_for(crew->vitals, crew->size, rank, other, now))
            buffer_printf(out, "%s%d", listed++ ? "," : "", other);
    if (!vitals->collective.sequence) {
        buffer_append_text(out, "],\"collective\":null");
        return;
    }
    buffer_printf(out, "],\"collective\":{\"sequence\":%lld", (long long)vitals->collective.sequence);
    print_text(out, "operation", vitals->collective.operation);
    buffer_printf(out, ",\"bytes\":%lld}", (long long)vitals->collective.bytes);
}

static void print_rank(Buffer *out, const Run *run, int rank, double now) {
    const Crew *crew = &run->attempt.crew;
    const Member *member = &crew->members[rank];
    buffer_printf(out, "%s{\"rank\":%d,\"pid\":", rank ? "," : "", rank);
    json_print_number(out, member->pid ? (double)member->pid : NAN);
    print_text(out, "host", member->host);
    if (run->on_gpus)
        buffer_printf(out, ",\"device\":\"cuda:%d\"", first_gpu(run, rank));
    else
        print_text(out, "device", "cpu");
    print_phase(out, &crew->vitals[rank]);
    buffer_printf(out, ",\"step\":%lld,\"idle_seconds\":%.1f", (long long)crew->vitals[rank].step,
                  now - crew->vitals[rank].advanced_at);
    print_waiting(out, crew, rank, now);
    buffer_append_text(out, "}");
}

void run_show(Jobs *jobs, Run *run) {
    const Crew *crew = &run->attempt.crew;
    if (run->stage != RUN_WORKING) {
        bulletin_hide(&jobs->bulletin, &run->activity);
        return;
    }
    Buffer members = {0};
    print_phase(&members, &crew->vitals[0]);
    buffer_append_text(&members, ",\"ranks\":[");
    for (int rank = 0; run->task == TASK_TRAIN && rank < crew->size; rank++)
        print_rank(&members, run, rank, jobs->now);
    buffer_append_text(&members, "]");
    bulletin_show(&jobs->bulletin, &run->activity, &members);
    buffer_free(&members);
}
