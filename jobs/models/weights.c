#include "jobs/models/weights.h"

#include <string.h>

#include "jobs/state/checkpoints.h"
#include "jobs/store/references.h"

#define fail_model(error, ...) fail_field(error, ERROR_NOT_FOUND, "model", __VA_ARGS__)

bool model_name_parse(const char *name, ResourceId *id, int64_t *step, Error *error) {
    return reference_parse_job(name, id, step) ||
           fail_model(error, "there is no model \"%.100s\": name a job, as job-ID or job-ID@step", name);
}

static bool refuse_without_result(const Job *job, Error *error) {
    const char *id = job->id.text, *state = job_state_name(job->state);
    if (!job->saved_count)
        return fail_model(error, "%s (%s) has no result and no checkpoint; %s@0 is the model as it began", id, state,
                          id);
    return fail_model(error, "%s (%s) has no result; name a checkpoint, such as %s@%lld", id, state, id,
                      (long long)job->saved[job->saved_count - 1].step);
}

bool weights_find(const Job *job, int64_t step, WeightsKey *key, Error *error) {
    const char *id = job->id.text;
    if (job->spec.has.command || job->spec.dry_run || job->spec.task == TASK_CLASSIFICATION)
        return fail_field(error, ERROR_INVALID_SPEC, "model", "%s is %s, and has no model that writes text", id,
                          job->spec.has.command ? "a command"
                          : job->spec.dry_run   ? "a dry run"
                                                : "a classifier");
    if (!job_is_prepared(job))
        return fail_model(error, "%s (%s) has no model yet", id, job_state_name(job->state));
    // An export replaces the artifacts, and leaves the weights that they were made of.
    bool has_result = job->has_artifacts || (job->export_step != NO_STEP && job->notes.had_artifacts);
    int64_t result_step = has_result ? job->artifacts_step : NO_STEP;
    if (step == NO_STEP && (step = result_step) == NO_STEP)
        return refuse_without_result(job, error);
    const SavedStep *saved = checkpoint_find(job, step);
    if (!saved && step != 0 && step != result_step)
        return fail_model(error, "%s has no checkpoint at step %lld", id, (long long)step);
    *key = (WeightsKey){job->ticket.job, step, saved ? saved->record : step ? -job->notes.launches : 0};
    return true;
}
