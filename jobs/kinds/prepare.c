// Preparation: one process reads the job's inputs and makes its plan. An attempt's `own` is that report.
#include "jobs/kinds/kinds.h"
#include "jobs/kinds/workers.h"
#include "jobs/run/reports.h"
#include "jobs/state/history.h"
#include "jobs/state/lifecycle.h"
#include "jobs/store/references.h"

static const char *program(const Run *run) {
    (void)run;
    return "lockstep-prepare";
}

static bool brief(const Run *run, int rank, cJSON *start, Error *error) {
    (void)rank;
    const Site *site = run->site;
    Store *store = site->ledger->store;
    json_set(start, "allowed_paths", cJSON_Duplicate(site->allowed_paths, true));
    cJSON_AddStringToObject(start, "base_folder", site->base_folder);
    cJSON_AddStringToObject(start, "data_folder", store_folder(store));
    cJSON_AddStringToObject(start, "cache_folder", store_path(store, "cache").text);
    cJSON_AddNumberToObject(start, "gpus", gpu_count(site->ledger->fleet.present));
    cJSON_AddNumberToObject(start, "gpu_memory_bytes", (double)site->ledger->fleet.least_memory_bytes);
    Referrer referrer = {&run->job->spec, site->base_folder, run->job->status.created_at};
    cJSON *references = references_find(store, &referrer, error);
    return references && (json_set(start, "references", references) || fail_memory(error));
}

static void free_plan(void *plan) {
    cJSON_Delete(plan);
}

static bool take_plan(const Delivery *delivery, Error *error) {
    if (!report_require_object(delivery, "plan", error))
        return false;
    Attempt *attempt = &delivery->run->attempt;
    free_plan(attempt->own);
    attempt->own = cJSON_Duplicate(delivery->report, true);
    return attempt->own || fail_memory(error);
}

// A dry run's, which is only calculated.
static bool take_execution(const Delivery *delivery, Error *error) {
    const cJSON *execution = report_require_object(delivery, "execution", error);
    if (execution)
        run_set_execution(delivery->run, cJSON_Duplicate(execution, true));
    return execution;
}

static bool take_done(const Delivery *delivery, Error *error) {
    if (!delivery->run->attempt.own)
        return fail(error, ERROR_INTERNAL, "it sent `done` without a plan");
    return report_take_done(delivery, error);
}

static bool adopt_plan(Job *job, const Run *run, Error *error) {
    (void)error;
    const cJSON *report = run->attempt.own, *data = json_get(report, "data");
    job_put(job, &job->status.plan, cJSON_Duplicate(json_get(report, "plan"), true));
    job_add_event(job, "plan", cJSON_IsObject(data) ? cJSON_Duplicate(data, true) : NULL, "%s",
                  json_string(report, "message", "The plan is made."));
    job->notes.restarts_in_a_row = 0;
    if (job->spec.dry_run)
        job_set_state(job, JOB_SUCCEEDED, "The dry run is over.");
    else
        job_set_state(job, JOB_QUEUED, "Prepared.");
    return true;
}

static const ReportHandler REPORTS[] = {
    {"plan", .take = take_plan}, {"execution", .take = take_execution}, {"done", .take = take_done}, {0}};

const RunKind PREPARE_RUN = {
    .task = "prepare",
    .subject = "the preparation",
    .restarts = true,
    .log_name = "prepare.log",
    .program = program,
    .brief = brief,
    .watch = workers_watch,
    .succeed = adopt_plan,
    .give_up = job_fail,
    .reports = REPORTS,
    .free_own = free_plan,
};
