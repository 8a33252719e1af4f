// Reading jobs. Stored JSON is passed on as text, never parsed.
#include "jobs/internal.h"
#include "jobs/jobs.h"
#include "jobs/kinds/kinds.h"
#include "jobs/state/job_text.h"
#include "jobs/store/change_rows.h"
#include "jobs/store/records.h"

typedef struct {
    Ledger *ledger;
    Buffer *out;
    ItemVisitor *visit; // for a list
    void *context;
} Reading;

static bool print_job(void *context, const JobRow *row, Error *error) {
    const Reading *reading = context;
    job_row_print(reading->ledger, row, reading->out);
    return !reading->out->failed || fail_memory(error);
}

bool jobs_get(Jobs *jobs, const char *id, Buffer *out, Error *error) {
    return job_rows_find(jobs->ledger.store, id, 0, print_job, &(Reading){&jobs->ledger, .out = out}, error);
}

static bool visit_job(void *context, const JobRow *row, Error *error) {
    const Reading *reading = context;
    buffer_clear(reading->out);
    if (!print_job(context, row, error))
        return false;
    reading->visit(reading->context, reading->out->data, reading->out->length);
    return true;
}

bool jobs_list(Jobs *jobs, const JobQuery *query, ItemVisitor *visit, void *context, bool *has_more, Error *error) {
    Buffer text = {0};
    Reading reading = {&jobs->ledger, &text, visit, context};
    bool listed = job_rows_list(jobs->ledger.store, query, visit_job, &reading, has_more, error);
    buffer_free(&text);
    return listed;
}

bool jobs_list_models(Jobs *jobs, int limit, ItemVisitor *visit, void *context, Error *error) {
    return job_rows_models(jobs->ledger.store, limit, visit, context, error);
}

bool jobs_list_recent(Jobs *jobs, int64_t ended_since, int limit, ItemVisitor *visit, void *context, bool *has_more,
                      Error *error) {
    return job_rows_recent(jobs->ledger.store, ended_since, limit, visit, context, has_more, error);
}

bool jobs_changes(Jobs *jobs, const RecordQuery *query, RecordVisitor *visit, void *context, RecordPage *page,
                  Error *error) {
    return change_rows_page(jobs->ledger.store, query, visit, context, page, error);
}

bool jobs_last_change(Jobs *jobs, int64_t *id, Error *error) {
    return change_rows_last(jobs->ledger.store, id, error);
}

bool jobs_records(Jobs *jobs, const char *id, const RecordQuery *query, RecordVisitor *visit, void *context,
                  RecordPage *page, Error *error) {
    return records_page(jobs->ledger.store, id, query, visit, context, page, error);
}

static bool note_artifacts(void *has_artifacts, const JobRow *row, Error *error) {
    (void)error;
    *(bool *)has_artifacts = row->has_artifacts;
    return true;
}

// Also proves that `id` is a job's, and so is safe in a path.
static bool find_job(Jobs *jobs, const char *id, bool *has_artifacts, Error *error) {
    return job_rows_find(jobs->ledger.store, id, 0, note_artifacts, has_artifacts, error);
}

bool jobs_log_path(Jobs *jobs, const char *id, int rank, Path *path, Error *error) {
    bool has_artifacts;
    if (!find_job(jobs, id, &has_artifacts, error))
        return false;
    LaunchOrder order = {.log_folder = store_path(jobs->ledger.store, "jobs/%s/logs", id),
                         .log_name = rank == LOG_OF_PREPARATION ? PREPARE_RUN.log_name : NULL};
    return launch_log_path(&order, rank, path, error);
}

bool jobs_artifacts_path(Jobs *jobs, const char *id, Path *path, Error *error) {
    bool has_artifacts;
    if (!find_job(jobs, id, &has_artifacts, error))
        return false;
    *path = has_artifacts ? store_artifacts_path(jobs->ledger.store, id) : (Path){0};
    return true;
}

void jobs_devices(Jobs *jobs, ItemVisitor *visit, void *context) {
    cJSON *devices = bulletin_devices(&jobs->ledger.bulletin), *device;
    jobs->ledger.bulletin.devices_asked_for = true;
    ledger_wake_supervisor(&jobs->ledger);
    Buffer text = {0};
    cJSON_ArrayForEach(device, devices) {
        buffer_clear(&text);
        json_print(&text, device);
        if (!text.failed)
            visit(context, text.data, text.length);
    }
    buffer_free(&text);
    cJSON_Delete(devices);
}
