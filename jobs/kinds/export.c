// An export: one worker makes the artifacts anew. The job keeps its state, however that ends.
#include "jobs/kinds/kinds.h"
#include "jobs/kinds/workers.h"
#include "jobs/run/briefing.h"
#include "jobs/state/checkpoints.h"
#include "jobs/state/lifecycle.h"
#include "jobs/state/results.h"

static bool brief(const Run *run, int rank, cJSON *start, Error *error) {
    const Job *job = run->job;
    bool is_unsaved = job->notes.had_artifacts && job->artifacts_step > 0 && !checkpoint_find(job, job->artifacts_step);
    start_add_place(run, rank, start);
    bool told = json_set(start, "export", result_form(job, job->export_step)) &&
                (!is_unsaved || json_set(start, "unsaved_result", cJSON_CreateNumber((double)job->artifacts_step)));
    return (told || fail_memory(error)) && start_add_checkpoints(run, job->export_step, start, error);
}

static bool succeed(Job *job, const Run *run, Error *error) {
    if (!result_publish(job, run->attempt.result_step, error))
        return false;
    job_end_export(job, NULL);
    return true;
}

const RunKind EXPORT_RUN = {
    .task = "export",
    .subject = "the export",
    .program = workers_program,
    .brief = brief,
    .watch = workers_watch,
    .succeed = succeed,
    .give_up = job_end_export,
};
