#include "jobs/run.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/cluster/remote.h"
#include "jobs/leftovers.h"
#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/log.h"

static const double REAP_SECONDS = 3, LAUNCHER_REAP_SECONDS = 8;
// However short the stall limit, a program gets this long to load and say hello.
static const double LOAD_SECONDS = 10;
// A process that is gone has left at most a socket's buffer; its children could write on for ever.
enum { MAX_LAST_READS = 64 };

static void announce_start(Jobs *jobs, const Run *run) {
    Buffer message = {0};
    buffer_printf(&message, "Started %d worker%s on ", run->workers, run->workers == 1 ? "" : "s");
    if (run->nodes)
        buffer_printf(&message, "the %s of %d node%s", run->on_gpus ? "GPUs" : "CPUs", run->nodes,
                      run->nodes == 1 ? "" : "s");
    else
        buffer_append_text(&message, run->gpus ? "GPU " : "the CPU");
    gpu_set_print(&message, run->gpus);
    buffer_append_text(&message, ".");
    job_set_state(jobs, run->job, JOB_RUNNING, buffer_text(&message));
    buffer_free(&message);
}

static void warn_of_unusable_gpus(Jobs *jobs, const Run *run) {
    if (strcmp(json_string(run->job->spec, "device", ""), "auto") != 0 || !probe_misses_gpus(&jobs->probe))
        return;
    Buffer message = {0};
    buffer_printf(&message, "the job was given the CPU, since the server could not use this machine's NVIDIA GPU: %s",
                  jobs->probe.problem.message);
    job_warn(jobs, run->job, NULL, buffer_text(&message));
    buffer_free(&message);
}

static const char *program_for(const Run *run) {
    if (run->task == TASK_PREPARE)
        return "lockstep-prepare";
    if (job_is_command(run->job))
        return "lockstep-agent";
    if (run->on_gpus)
        return "lockstep-worker-cuda";
    return run->nodes && run->workers > 1 ? "lockstep-worker-mpi" : "lockstep-worker-cpu";
}

bool run_create(Jobs *jobs, Job *job, Lane lane, GpuSet gpus, Error *error) {
    Run *run = malloc(sizeof *run);
    if (!run)
        return fail_memory(error);
    Task task = lane == LANE_PREPARE ? TASK_PREPARE : lane == LANE_EXPORT ? TASK_EXPORT : TASK_TRAIN;
    *run = (Run){.next = jobs->runs,
                 .job = job,
                 .job_id = job->id,
                 .ticket = job->ticket,
                 .task = task,
                 .lane = lane,
                 .gpus = gpus,
                 .on_gpus = gpus != 0,
                 .workers = 1,
                 .order = {.kind = job_is_command(job) ? PROCESS_AGENT : PROCESS_PLAIN,
                           .log_folder = store_path(jobs->store, "jobs/%s/logs", job->id.text),
                           .preparing = task == TASK_PREPARE},
                 .activity = {.job = job->ticket.job}};
    if (lane == LANE_CLUSTER)
        remote_place(jobs, run);
    else if (task == TASK_TRAIN)
        run->workers = schedule_workers(&job->ticket, &jobs->fleet) / spec_gpus_per_worker(job->spec);
    run->order.program = program_for(run);
    jobs->runs = job->run = run;
    job_update_queue(jobs, job);
    if (task == TASK_TRAIN) {
        announce_start(jobs, run);
        warn_of_unusable_gpus(jobs, run);
    }
    return true;
}

static void clear_attempt(Attempt *attempt) {
    command_free(attempt->command, attempt->crew.size);
    gate_close(attempt->gate);
    crew_free(&attempt->crew);
    cJSON_Delete(attempt->plan);
    cJSON_Delete(attempt->rendezvous);
    *attempt = (Attempt){0};
}

void run_free(Run *run) {
    clear_attempt(&run->attempt);
    buffer_free(&run->activity.members);
    free(run);
}

void run_set_verdict(Jobs *jobs, Run *run, Verdict verdict, double grace) {
    if (verdict > run->attempt.verdict)
        run->attempt.verdict = verdict;
    if (run->stage < RUN_ENDING) {
        run->stage = RUN_ENDING;
        run->attempt.verdict_at = jobs->now;
        run->deadline = jobs->now + grace;
    } else if (run->stage == RUN_ENDING) {
        run->deadline = fmin(run->deadline, jobs->now + grace);
    }
}

void run_blame(Jobs *jobs, Run *run, const Fault *fault, double grace) {
    Attempt *attempt = &run->attempt;
    if (!attempt->faulted || fault_explains(fault, &attempt->fault))
        attempt->fault = *fault;
    attempt->faulted = true;
    run_set_verdict(jobs, run, fault_is_transient(&attempt->fault) ? VERDICT_TRANSIENT_FAULT : VERDICT_LASTING_FAULT,
                    grace);
}

void run_word_fault(const Run *run, Fault *fault) {
    Error *error = &fault->error;
    if (run->attempt.resumed)
        fault->step = max_i64(fault->step, job_step(run->job)); // reports can be newer than the last pulse
    char subject[32] = "the ranks";
    if (fault->rank != NO_RANK)
        snprintf(subject, sizeof subject, "rank %d", fault->rank);
    if (run->task == TASK_TRAIN)
        error_set(error, error->code, "%s %s, in phase \"%s\" at step %lld", subject, error->message, fault->phase,
                  (long long)fault->step);
    else
        error_set(error, error->code, "the %s %s, in phase \"%s\"",
                  run->task == TASK_PREPARE ? "preparation" : "export", error->message, fault->phase);
}

void run_blame_observed(Jobs *jobs, Run *run, Fault *fault, double grace) {
    run_word_fault(run, fault);
    run_blame(jobs, run, fault, grace);
}

static Fault describe_death(Crew *crew, int rank, const Process *process) {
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
    return describe_death(&run->attempt.crew, rank, &process);
}

void run_set_execution(Jobs *jobs, Run *run, cJSON *execution) {
    if (run->nodes)
        cJSON_AddNumberToObject(execution, "nodes", run->nodes);
    job_set(jobs, run->job, "execution", execution);
}

static void launch(Jobs *jobs, Run *run) {
    Job *job = run->job;
    run->stage = RUN_WORKING;
    if (run->task == TASK_TRAIN)
        job_set(jobs, job, "attempt", cJSON_CreateNumber((double)++job->notes.launches));
    if (run->task == TASK_PREPARE || job_is_command(job))
        journal_after(jobs, journal_sync_folder, sql_text("")); // the launcher creates the job's folder
    // The ranks begin once this is done, and once the database agrees with the checkpoints that they are offered.
    leftovers_sweep(jobs, job->id.text);
    run->attempt.batch = journal_touch(&jobs->journal);
    journal_hurry(&jobs->journal);
    Fault fault = {.rank = NO_RANK, .exit_status = -1};
    if (!crew_create(&run->attempt.crew, run->workers, jobs->now, &fault.error) ||
        (job_is_command(job) && !command_begin(jobs, run, &fault.error)) ||
        !(run->nodes ? remote_launch(jobs, run, &fault.error)
                     : launch_on_this_host(&run->attempt.crew, &run->order, &fault.error)))
        run_blame(jobs, run, &fault, 0);
}

static void read_last_words(Jobs *jobs, Run *run, int rank) {
    for (int reads = 0; reads < MAX_LAST_READS && run_receive(jobs, run, rank);)
        reads++;
    member_hang_up(&run->attempt.crew.members[rank]);
}

static void check_deaths(Jobs *jobs, Run *run) {
    Crew *crew = &run->attempt.crew;
    for (int rank = 0; rank < crew->size; rank++) {
        const Process *process = crew->members[rank].process;
        if (!process || process->pid)
            continue;
        read_last_words(jobs, run, rank);
        if (crew->vitals[rank].finished)
            continue;
        Fault fault = describe_death(crew, rank, process);
        run_blame_observed(jobs, run, &fault, 0);
    }
}

bool run_is_held_back(const Jobs *jobs, const Run *run) {
    return jobs->journal.committed_batch < run->attempt.batch || journal_is_congested(&jobs->journal) ||
           run->attempt.gate;
}

bool run_is_starting_gpus(const Run *run) {
    const Crew *crew = &run->attempt.crew;
    for (int rank = 0; run->on_gpus && !run->attempt.command && rank < crew->size; rank++)
        if (rank_is_starting(&crew->vitals[rank]))
            return true;
    return false;
}

// How long the ranks may make no progress. A slow start excuses no silence: the pulse has a thread of its own.
static double stall_limit(const Jobs *jobs, const Run *run) {
    const Crew *crew = &run->attempt.crew;
    double limit = json_number(run->job->spec, "stall_timeout_seconds", 30), silence = 0;
    if (run->nodes)
        limit = fmax(limit, remote_lost_seconds(run) + 1); // a lost host is the better diagnosis
    for (int rank = 0; rank < crew->size; rank++)
        if (crew->members[rank].greeted)
            silence = fmax(silence, jobs->now - crew->vitals[rank].heard_at);
        else
            limit = fmax(limit, LOAD_SECONDS);
    if (run_is_starting_gpus(run) && silence < limit)
        return fmax(limit, json_number(run->job->spec, "gpu_start_timeout_seconds", 300));
    return limit;
}

static void check_pulses(Jobs *jobs, Run *run) {
    Crew *crew = &run->attempt.crew;
    if (run_is_held_back(jobs, run))
        for (int rank = 0; rank < crew->size; rank++)
            crew->vitals[rank].heard_at = crew->vitals[rank].advanced_at = jobs->now;
    double timeout = stall_limit(jobs, run);
    Fault fault;
    if (run->attempt.command)
        command_tend(jobs, run, timeout);
    else if (diagnose_mismatch(crew->vitals, crew->size, &fault))
        run_blame(jobs, run, &fault, 0);
    else if (diagnose_stall(crew->vitals, crew->size, jobs->now, timeout, &fault))
        run_blame_observed(jobs, run, &fault, 0);
}

static void check_store(Jobs *jobs, Run *run) {
    const Error *failure = journal_lasting_failure(&jobs->journal);
    if (failure && run->stage == RUN_WORKING)
        run_blame(jobs, run, &(Fault){.error = *failure, .rank = NO_RANK, .exit_status = -1}, 0);
}

static void kill_crew(Jobs *jobs, Run *run, RunStage stage) {
    crew_kill(&run->attempt.crew);
    bulletin_hide(&jobs->bulletin, &run->activity);
    gate_close(run->attempt.gate);
    run->attempt.gate = NULL;
    if (run->stage != RUN_KILLED) {
        run->attempt.killed_at = jobs->now;
        run->deadline = jobs->now + (run->nodes ? LAUNCHER_REAP_SECONDS : REAP_SECONDS);
    }
    run->stage = stage;
}

bool run_has_unsaved_work(const Run *run) {
    return run->task == TASK_TRAIN && run->attempt.resumed &&
           json_bool(json_get(run->job->spec, "args"), "do_train", true);
}

void run_release(Jobs *jobs, Run *run) {
    if (run->attempt.command)
        rations_catch_up(jobs, run->job, &run->attempt.command->rations, true);
    kill_crew(jobs, run, RUN_RELEASED);
    for (int rank = 0; rank < run->attempt.crew.size; rank++)
        member_hang_up(&run->attempt.crew.members[rank]);
    run->job->run = NULL;
    job_update_queue(jobs, run->job);
    run->job = NULL;
}

void run_restart(Jobs *jobs, Run *run, double delay) {
    clear_attempt(&run->attempt);
    run->stage = RUN_WAITING;
    run->deadline = jobs->now + delay;
}

// Each stage may lead straight into the next.
bool run_advance(Jobs *jobs, Run *run) {
    Crew *crew = &run->attempt.crew;
    if (run->stage == RUN_WAITING && jobs->now >= run->deadline)
        launch(jobs, run);
    bool gone = crew_reap(crew);
    if (run->stage == RUN_WORKING || run->stage == RUN_ENDING) {
        check_deaths(jobs, run);
        if (run->nodes)
            remote_watch(jobs, run);
        check_pulses(jobs, run);
        check_store(jobs, run);
        run_brief(jobs, run);
        run_show(jobs, run);
    }
    if (run->stage == RUN_ENDING && (gone || jobs->now >= run->deadline) && !remote_doubts_a_host(jobs, run))
        kill_crew(jobs, run, RUN_KILLED);
    if (run->stage >= RUN_KILLED)
        crew_insist(crew, jobs->now - run->attempt.killed_at);
    if (run->stage == RUN_KILLED && (gone || jobs->now >= run->deadline)) {
        for (int rank = 0; rank < crew->size; rank++)
            read_last_words(jobs, run, rank);
        run_conclude(jobs, run);
    }
    if (run->stage == RUN_RELEASED && !gone && jobs->now >= run->deadline) {
        log_line("a worker of %s has not ended although it was killed", run->job_id.text);
        run->stage = RUN_STUCK;
        jobs->queue_changed = true;
    }
    return run->stage < RUN_RELEASED || !gone;
}
