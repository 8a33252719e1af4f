#include "jobs/run/run.h"

#include <math.h>
#include <stdlib.h>

#include "jobs/state/lifecycle.h"
#include "runtime/common/base/arithmetic.h"

static const double LAUNCHER_REAP_SECONDS = 8;

// Only this host can be probed, so "auto" takes the others to be like it.
static void place_on_cluster(Run *run, GpuSet present) {
    const Spec *spec = &run->job->spec;
    run->on_gpus = spec->device == SPEC_DEVICE_CUDA || (spec->device == SPEC_DEVICE_AUTO && present);
    int64_t per_node = run->on_gpus ? max_i64(1, gpu_count(present) / spec_gpus_per_worker(spec)) : 1;
    run->nodes = (int)spec->nodes;
    run->workers = (int)(spec->workers == SPEC_AUTO_WORKERS ? run->nodes * per_node : spec->workers);
}

Run *run_create(Site *site, const RunKind *kind, Job *job, Lane lane, GpuSet gpus, Error *error) {
    Run *run = malloc(sizeof *run);
    if (!run) {
        fail_memory(error);
        return NULL;
    }
    const Ledger *ledger = site->ledger;
    *run = (Run){.site = site,
                 .kind = kind,
                 .job = job,
                 .job_id = job->id,
                 .ticket = job->ticket,
                 .lane = lane,
                 .gpus = gpus,
                 .on_gpus = gpus != 0,
                 .workers = 1,
                 .order = {.kind = kind->process,
                           .log_folder = store_path(ledger->store, "jobs/%s/logs", job->id.text),
                           .log_name = kind->log_name},
                 .activity = {.job = job->ticket.job}};
    if (lane == LANE_CLUSTER)
        place_on_cluster(run, ledger->fleet.present);
    else if (kind->trains)
        run->workers = schedule_workers(&job->ticket, &ledger->fleet) / spec_gpus_per_worker(&job->spec);
    run->order.program = kind->program(run);
    job->run = run;
    job_update_queue(job);
    return run;
}

static void clear_attempt(Run *run) {
    Attempt *attempt = &run->attempt;
    if (run->kind->free_own)
        run->kind->free_own(attempt->own);
    crew_free(&attempt->crew);
    cJSON_Delete(attempt->rendezvous);
    *attempt = (Attempt){0};
}

void run_free(Run *run) {
    clear_attempt(run);
    buffer_free(&run->activity.members);
    free(run);
}

void run_kill(Run *run, RunStage stage) {
    crew_kill(&run->attempt.crew);
    bulletin_hide(&run->site->ledger->bulletin, &run->activity);
    if (run->stage != RUN_KILLED) {
        run->attempt.killed_at = run->site->now;
        run->deadline = run->site->now + (run->nodes ? LAUNCHER_REAP_SECONDS : CREW_REAP_SECONDS);
    }
    run->stage = stage;
}

void run_release(Run *run) {
    if (run->kind->flush)
        run->kind->flush(run);
    run_kill(run, RUN_RELEASED);
    for (int rank = 0; rank < run->attempt.crew.size; rank++)
        member_hang_up(&run->attempt.crew.members[rank]);
    run->job->run = NULL;
    job_update_queue(run->job);
    run->job = NULL;
}

void run_restart(Run *run, double delay) {
    clear_attempt(run);
    run->stage = RUN_WAITING;
    run->deadline = run->site->now + delay;
}

bool run_is_held_back(const Run *run) {
    const Journal *journal = &run->site->ledger->journal;
    return journal->committed_batch < run->attempt.batch || journal_is_congested(journal) || run->attempt.crew.gate;
}

bool run_should_stop(const Run *run) {
    return run->job->status.pausing || run->site->shutdown_deadline > 0;
}

bool run_has_unsaved_work(const Run *run) {
    return run->attempt.resumed && run->job->spec.args.do_train;
}

// A cluster's hosts are the job's alone.
int run_gpu(const Run *run, int place) {
    return run->nodes ? place : gpu_at(run->gpus, place);
}

int run_first_gpu(const Run *run, int rank) {
    return run_gpu(run, run->attempt.crew.members[rank].local_rank * spec_gpus_per_worker(&run->job->spec));
}

void run_set_execution(Run *run, cJSON *execution) {
    if (run->nodes)
        cJSON_AddNumberToObject(execution, "nodes", run->nodes);
    job_put(run->job, &run->job->status.execution, execution);
}

void run_estimate_end(Run *run, double total_steps, double step_seconds) {
    Attempt *attempt = &run->attempt;
    Progress *progress = &run->job->status.progress;
    double now = run->site->now;
    if (!attempt->first_step) {
        attempt->first_step = progress->step;
        attempt->first_step_at = now;
    }
    if (now > attempt->first_step_at)
        step_seconds = (now - attempt->first_step_at) / (double)(progress->step - attempt->first_step);
    double left = step_seconds * (total_steps - (double)progress->step);
    progress->eta_seconds = left >= 0 ? ceil(left) : NAN;
}
