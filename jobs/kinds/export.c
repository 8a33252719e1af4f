// An export: one worker makes the artifacts anew. The job keeps its state, however that ends.
#include "jobs/kinds/kinds.h"
#include "jobs/kinds/workers.h"
#include "jobs/run/briefing.h"
#include "jobs/state/lifecycle.h"
#include "jobs/state/results.h"

static bool brief(const Run *run, int rank, cJSON *start, Error *error) {
    start_add_place(run, rank, start);
    return (json_set(start, "export", result_form(run->job, run->job->export_step)) || fail_memory(error)) &&
           start_add_checkpoints(run, run->job->export_step, start, error);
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
