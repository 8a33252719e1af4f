// A command job: a user's own program, each rank of it under an agent. An attempt's `own` is a Program.
#include <stdlib.h>

#include "jobs/kinds/command/messages.h"
#include "jobs/kinds/command/silence.h"
#include "jobs/kinds/command/steps.h"
#include "jobs/kinds/kinds.h"
#include "jobs/run/briefing.h"
#include "jobs/state/lifecycle.h"

static const char *agent(const Run *run) {
    (void)run;
    return "lockstep-agent";
}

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

static bool begin(Run *run, Error *error) {
    Program *program = calloc(1, sizeof *program + (size_t)run->workers * sizeof *program->ranks);
    if (!program)
        return fail_memory(error);
    program->size = run->workers;
    program->first_to_fail = NO_RANK;
    program->stepped_at = run->site->now;
    program->rations = (Rations){.run = run, .begun_at = run->site->now};
    run->attempt.own = program;
    run_set_execution(run, first_execution(run));
    if (run->job->status.progress.step == 0)
        program_go_back(run->job, 0); // otherwise the first step that it reports will tell how far
    return true;
}

static void free_program(void *own) {
    Program *program = own;
    if (!program)
        return;
    for (int rank = 0; rank < program->size; rank++)
        cJSON_Delete(program->ranks[rank].trace);
    rations_free(&program->rations);
    tally_free(&program->tally);
    free(program);
}

// As under torchrun, ranks with one GPU each see all of their host's, and pick by LOCAL_RANK.
static bool brief(const Run *run, int rank, cJSON *start, Error *error) {
    const Member *member = &run->attempt.crew.members[rank];
    int each = spec_gpus_per_worker(&run->job->spec);
    int first = each > 1 ? member->local_rank * each : 0, count = each > 1 ? each : member->local_world;
    cJSON *gpus = cJSON_AddArrayToObject(start, "gpus");
    for (int place = first; gpus && run->on_gpus && place < first + count; place++)
        cJSON_AddItemToArray(gpus, cJSON_CreateNumber(run_gpu(run, place)));
    cJSON_AddNumberToObject(start, "node_rank", member->node);
    cJSON_AddNumberToObject(start, "nodes", run->nodes ? run->nodes : 1);
    cJSON_AddStringToObject(start, "base_folder", run->site->base_folder);
    start_add_place(run, rank, start);
    return start_add_checkpoints(run, NO_STEP, start, error);
}

static void watch(Run *run) {
    if (!program_of(run))
        return; // it could not begin
    program_record_steps(run);
    rations_catch_up(&program_of(run)->rations, false);
    if (run->stage == RUN_WORKING)
        program_check_silence(run);
}

static void describe(const Run *run, const Fault *fault, cJSON *json) {
    if (fault->error.code == ERROR_WORKER_STALLED)
        cJSON_AddStringToObject(json, "stack",
                                program_stack(program_of(run), fault->rank == NO_RANK ? 0 : fault->rank));
}

static void flush(Run *run) {
    if (program_of(run))
        rations_catch_up(&program_of(run)->rations, true);
}

// A program writes its artifacts in place.
static bool succeed(Job *job, const Run *run, Error *error) {
    (void)run, (void)error;
    job->has_artifacts = true;
    job_set_state(job, JOB_SUCCEEDED, "Finished.");
    return true;
}

static void abandon(Job *job) {
    job_interrupt(job, "The program was ended with the server, to run again when that next starts.");
}

const RunKind COMMAND_RUN = {
    .task = "train",
    .trains = true,
    .restarts = true,
    .process = PROCESS_AGENT,
    .program = agent,
    .brief = brief,
    .watch = watch,
    .succeed = succeed,
    .give_up = job_fail,
    .reports = AGENT_MESSAGES,
    .begin = begin,
    .describe = describe,
    .flush = flush,
    .abandon = abandon,
    .free_own = free_program,
};
