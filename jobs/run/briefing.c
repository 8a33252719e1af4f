#include "jobs/run/briefing.h"

#include "jobs/run/verdict.h"
#include "runtime/common/base/arithmetic.h"

// An offer that lacked a checkpoint would get it taken for damaged, so this one checks its allocations.
bool start_add_checkpoints(const Run *run, int64_t only_step, cJSON *start, Error *error) {
    const Job *job = run->job;
    cJSON *offered = cJSON_AddArrayToObject(start, "checkpoints");
    for (size_t i = job->saved_count; offered && i-- > 0;) {
        int64_t step = job->saved[i].step;
        if (only_step != NO_STEP && step != only_step)
            continue;
        cJSON *checkpoint = cJSON_CreateObject();
        if (!cJSON_AddItemToArray(offered, checkpoint) || !cJSON_AddNumberToObject(checkpoint, "step", (double)step) ||
            !cJSON_AddStringToObject(checkpoint, "path",
                                     store_checkpoint_path(job->ledger->store, job->id.text, step).text))
            return fail_memory(error);
    }
    return offered || fail_memory(error);
}

void start_add_place(const Run *run, int rank, cJSON *start) {
    const Member *member = &run->attempt.crew.members[rank];
    cJSON_AddNumberToObject(start, "rank", rank);
    cJSON_AddNumberToObject(start, "world", run->workers);
    cJSON_AddNumberToObject(start, "local_rank", member->local_rank);
    cJSON_AddNumberToObject(start, "local_world", member->local_world);
    if (!run->on_gpus)
        return;
    cJSON_AddNumberToObject(start, "gpu", run_first_gpu(run, rank));
    cJSON_AddBoolToObject(start, "peer_to_peer", !run->job->notes.without_peer_to_peer);
}

bool start_add_job(const Job *job, const char *task, int64_t threads, cJSON *start, Error *error) {
    cJSON_AddNumberToObject(start, "protocol", PROTOCOL_VERSION);
    cJSON_AddStringToObject(start, "task", task);
    cJSON_AddStringToObject(start, "job_id", job->id.text);
    cJSON_AddNumberToObject(start, "attempt", (double)job->status.attempt);
    cJSON_AddStringToObject(start, "job_folder", store_path(job->ledger->store, "jobs/%s", job->id.text).text);
    cJSON_AddNumberToObject(start, "threads", (double)threads);
    return json_set(start, "spec", spec_to_json(&job->spec)) || fail_memory(error);
}

static bool fill_start(const Run *run, int rank, cJSON *start, Error *error) {
    const Member *member = &run->attempt.crew.members[rank];
    int64_t threads = max_i64(1, (run->nodes ? member->cores : run->site->cores) / member->local_world);
    return start_add_job(run->job, run->kind->task, threads, start, error) && run->kind->brief(run, rank, start, error);
}

static void send_start(Run *run, int rank) {
    Member *member = &run->attempt.crew.members[rank];
    cJSON *start = channel_message("start");
    Error error;
    member->started = fill_start(run, rank, start, &error);
    if (member->started) {
        member_send(member, start);
    } else {
        cJSON_Delete(start);
        run_blame_server(run, &error);
    }
}

void run_brief(Run *run) {
    Attempt *attempt = &run->attempt;
    bool pause = run->kind->trains && run_should_stop(run);
    if (run_is_held_back(run))
        return;
    for (int rank = 0; run->stage == RUN_WORKING && rank < attempt->crew.size; rank++) {
        Member *member = &attempt->crew.members[rank];
        if (member->greeted && !member->started)
            send_start(run, rank);
        if (member->started && attempt->rendezvous && !member->told_rendezvous) {
            member_send(member, cJSON_Duplicate(attempt->rendezvous, true));
            member->told_rendezvous = true;
        }
        if (member->started && pause && !member->told_pause) {
            member_send(member, channel_message("pause"));
            member->told_pause = true;
        }
    }
}
