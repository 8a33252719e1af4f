// Training by Lockstep's own workers, of which rank 0 reports for all. An attempt's `own` is the mark of a checkpoint
// that is still being written.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/kinds/kinds.h"
#include "jobs/kinds/workers.h"
#include "jobs/run/briefing.h"
#include "jobs/run/reports.h"
#include "jobs/state/checkpoints.h"
#include "jobs/state/history.h"
#include "jobs/state/lifecycle.h"
#include "jobs/state/results.h"

static bool has_last_layout(const Run *run) {
    const Job *job = run->job;
    return job->notes.layout_workers == run->workers && job->notes.layout_on_gpus == run->on_gpus &&
           job->notes.layout_memory_limit == job->spec.memory_limit_bytes;
}

// NULL until an attempt has settled on one.
static const char *earlier_precision(const Job *job) {
    if (job->notes.began_in_fp32 || job->notes.began_in_bf16)
        return job->notes.began_in_fp32 ? "fp32" : "bf16";
    return json_string(job->status.execution, "precision", NULL);
}

static bool brief(const Run *run, int rank, cJSON *start, Error *error) {
    start_add_place(run, rank, start);
    if (has_last_layout(run))
        json_set(start, "last_execution", cJSON_Duplicate(run->job->status.execution, true));
    const char *precision = earlier_precision(run->job);
    if (precision && !cJSON_AddStringToObject(start, "earlier_precision", precision))
        return fail_memory(error);
    return start_add_checkpoints(run, NO_STEP, start, error);
}

static bool take_resumed(const Delivery *delivery, Error *error) {
    if (delivery->run->attempt.resumed)
        return fail(error, ERROR_INTERNAL, "it sent `resumed` twice");
    delivery->run->attempt.resumed = checkpoint_go_back(delivery->run->job, delivery->report, error);
    return delivery->run->attempt.resumed;
}

static void note_precision(Job *job, const char *precision) {
    const char *last = json_string(job->status.execution, "precision", precision);
    const char *first = earlier_precision(job) ? earlier_precision(job) : precision;
    job->notes.began_in_fp32 = strcmp(first, "fp32") == 0;
    job->notes.began_in_bf16 = strcmp(first, "bf16") == 0;
    if (strcmp(precision, last) != 0)
        job_add_event(job, "notice", NULL, "With this attempt the precision changes from %s to %s.", last, precision);
}

static bool take_execution(const Delivery *delivery, Error *error) {
    const cJSON *execution = report_require_object(delivery, "execution", error);
    if (!execution)
        return false;
    Job *job = delivery->run->job;
    note_precision(job, json_string(execution, "precision", ""));
    run_set_execution(delivery->run, cJSON_Duplicate(execution, true));
    job->notes.layout_workers = delivery->run->workers;
    job->notes.layout_on_gpus = delivery->run->on_gpus;
    job->notes.layout_memory_limit = job->spec.memory_limit_bytes;
    return true;
}

static bool take_metrics(const Delivery *delivery, Error *error) {
    const cJSON *record = report_require_object(delivery, "record", error);
    if (!record)
        return false;
    Job *job = delivery->run->job;
    Progress *progress = &job->status.progress;
    int64_t step = json_integer(record, "step", 0);
    if (step != progress->step + 1)
        return fail(error, ERROR_INTERNAL, "it reported step %lld after step %lld", (long long)step,
                    (long long)progress->step);
    job_add_record(job, RECORD_METRICS, "metrics", record);
    progress_take(progress, record);
    progress->effective_batch_size = json_number(record, "effective_batch_size", progress->effective_batch_size);
    double tokens = json_number(record, BATCH_COUNT_NAMES[COUNT_TOKENS], NAN);
    run_estimate_end(delivery->run, json_number(job->status.plan, "total_steps", NAN),
                     tokens / progress->tokens_per_second);
    job_count_step(job, json_number(record, BATCH_COUNT_NAMES[COUNT_EXAMPLES], NAN), tokens);
    return true;
}

static bool take_evaluation(const Delivery *delivery, Error *error) {
    const cJSON *record = report_require_object(delivery, "record", error);
    if (!record)
        return false;
    Job *job = delivery->run->job;
    job_add_record(job, RECORD_EVALUATION, "evaluation", record);
    if (json_bool(delivery->report, "best", false))
        job_put(job, &job->status.best_evaluation, cJSON_Duplicate(job->status.last_evaluation, true));
    return true;
}

static void free_mark(void *own) {
    SavedStep *mark = own;
    if (mark)
        free(mark->snapshot);
    free(mark);
}

static bool take_saving(const Delivery *delivery, Error *error) {
    Attempt *attempt = &delivery->run->attempt;
    Job *job = delivery->run->job;
    int64_t step = json_integer(delivery->report, "step", NO_STEP), reached = job->status.progress.step;
    if (step != reached || attempt->own || checkpoint_find(job, step))
        return fail(error, ERROR_INTERNAL, "it began a checkpoint of step %lld out of turn, at step %lld",
                    (long long)step, (long long)reached);
    SavedStep *mark = attempt->own = malloc(sizeof *mark);
    if (mark)
        *mark = checkpoint_mark(job, delivery->report);
    return mark || fail_memory(error);
}

// The ranks' writing threads have no collectives, so they reach the first rank this way.
static bool pass_on_written(const Delivery *delivery, Error *error) {
    cJSON *report = cJSON_Duplicate(delivery->report, true);
    if (report)
        member_send(&delivery->run->attempt.crew.members[0], report);
    return report || fail_memory(error);
}

static bool take_checkpoint(const Delivery *delivery, Error *error) {
    Attempt *attempt = &delivery->run->attempt;
    Job *job = delivery->run->job;
    int64_t step = json_integer(delivery->report, "step", NO_STEP);
    SavedStep *mark = attempt->own, *saved = checkpoint_find(job, step);
    if (mark && mark->step == step) {
        checkpoint_add(job, *mark, delivery->report);
        free(mark);
        attempt->own = NULL;
    } else if (saved && step == job->status.progress.step) {
        checkpoint_confirm(job, saved, delivery->report);
    } else {
        return fail(error, ERROR_INTERNAL, "it reported a checkpoint of step %lld, which it had not begun",
                    (long long)step);
    }
    return true;
}

static bool succeed(Job *job, const Run *run, Error *error) {
    if (!result_publish(job, run->attempt.result_step, error))
        return false;
    job->has_artifacts = true;
    job_set_state(job, JOB_SUCCEEDED, "Finished.");
    checkpoints_prune(job);
    return true;
}

static void abandon(Job *job) {
    job_set_state(job, JOB_QUEUED, "The server stopped before the job had anything to save.");
}

static const ReportHandler REPORTS[] = {
    {"metrics", take_metrics, .from_rank_0 = true, .follows_resumed = true},
    {"evaluation", take_evaluation, .from_rank_0 = true, .follows_resumed = true},
    {"saving", take_saving, .from_rank_0 = true, .follows_resumed = true},
    {"checkpoint", take_checkpoint, .from_rank_0 = true, .follows_resumed = true},
    {"written", .take = pass_on_written},
    {"resumed", take_resumed, .from_rank_0 = true},
    {"execution", take_execution, .from_rank_0 = true},
    {0},
};

const RunKind TRAIN_RUN = {
    .task = "train",
    .trains = true,
    .restarts = true,
    .program = workers_program,
    .brief = brief,
    .watch = workers_watch,
    .succeed = succeed,
    .give_up = job_fail,
    .reports = REPORTS,
    .abandon = abandon,
    .free_own = free_mark,
};
