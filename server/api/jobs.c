// Jobs and their pages of records.
#include "runtime/common/base/utf8.h"
#include "server/api/csv.h"
#include "server/api/handlers.h"
#include "server/text.h"

enum { MAX_KEY_BYTES = 255 };

static bool collect_faults(Request *request, Error *error) {
    return (request->faults = cJSON_CreateArray()) || fail_memory(error);
}

bool submit_with_key(Request *request, const cJSON *spec, Buffer *out, Error *error) {
    const char *key = request_header(request, "Idempotency-Key");
    size_t length = key ? strlen(key) : 0;
    if (length > MAX_KEY_BYTES || utf8_valid_prefix(key, length) < length)
        return fail(error, ERROR_INVALID_REQUEST, "an Idempotency-Key must be text of at most %d bytes", MAX_KEY_BYTES);
    return collect_faults(request, error) &&
           jobs_submit(request->jobs, spec, length ? key : NULL, out, request->faults, error);
}

bool api_submit_job(Request *request, Error *error) {
    return submit_with_key(request, request->json, &request->reply.body, error);
}

bool list_jobs_with(Request *request, ItemVisitor *visit, Error *error) {
    cJSON *metadata = request_pairs(request, "metadata");
    if (!metadata)
        return fail_memory(error);
    const char *dry_run = request_text(request, "dry_run");
    JobQuery query = {.state = request_text(request, "state"),
                      .name = request_text(request, "name"),
                      .id_prefix = request_text(request, "id_prefix"),
                      .dry_runs = !dry_run                       ? DRY_RUNS_TOO
                                  : text_equals(dry_run, "true") ? DRY_RUNS_ONLY
                                                                 : DRY_RUNS_LEFT_OUT,
                      .after = request_text(request, "after"),
                      .metadata = metadata->child ? metadata : NULL,
                      .limit = (int)request_count(request, "limit")};
    bool has_more = false;
    reply_list_begin(request);
    bool listed = jobs_list(request->jobs, &query, visit, request, &has_more, error);
    reply_list_end(request, has_more);
    cJSON_Delete(metadata);
    return listed;
}

bool api_list_jobs(Request *request, Error *error) {
    return list_jobs_with(request, reply_list_item, error);
}

bool api_get_job(Request *request, Error *error) {
    return jobs_get(request->jobs, request->id, &request->reply.body, error);
}

bool api_delete_job(Request *request, Error *error) {
    reply_deleted(request, "job");
    return jobs_delete(request->jobs, request->id, error);
}

bool api_cancel_job(Request *request, Error *error) {
    return jobs_cancel(request->jobs, request->id, &request->reply.body, error);
}

bool api_pause_job(Request *request, Error *error) {
    return jobs_pause(request->jobs, request->id, &request->reply.body, error);
}

bool api_resume_job(Request *request, Error *error) {
    return collect_faults(request, error) &&
           jobs_resume(request->jobs, request->id, request->json, &request->reply.body, request->faults, error);
}

bool api_edit_job(Request *request, Error *error) {
    return collect_faults(request, error) &&
           jobs_edit(request->jobs, request->id, request->json, &request->reply.body, request->faults, error);
}

bool api_export_job(Request *request, Error *error) {
    return collect_faults(request, error) &&
           jobs_export(request->jobs, request->id, request->json, &request->reply.body, request->faults, error);
}

static void add_record(void *request, const Record *record) {
    reply_list_item(request, record->json, record->length);
}

static bool send_csv(Request *request, const RecordQuery *query, Error *error) {
    const char *paging = request_text(request, "limit") ? "limit" : query->max_points ? "max_points" : NULL;
    if (paging)
        return fail_field(error, ERROR_INVALID_REQUEST, paging, "a CSV has every record, so it takes no %s", paging);
    if (request->work != WORK_INSTANT)
        return csv_reply(request, &(CsvSource){.job_id = request->id, .query = *query}, error);
    reply_later(request);
    return true;
}

static bool list_records(Request *request, RecordKind kind, Error *error) {
    RecordQuery query = {.kinds = kind,
                         .after = request_count(request, "after"),
                         .after_step = request_count(request, "after_step"),
                         .before_step = request_count(request, "before_step"),
                         .max_points = (int)request_count(request, "max_points"),
                         .limit = (int)request_count(request, "limit")};
    if (text_equals(request_text(request, "format"), "csv"))
        return send_csv(request, &query, error);
    if (query.max_points && !request_text(request, "limit"))
        query.limit = query.max_points;
    bool shortened = request->work == WORK_INSTANT && query.limit > INSTANT_RECORDS;
    if (shortened)
        query.limit = INSTANT_RECORDS;
    RecordPage page;
    reply_list_begin(request);
    if (!jobs_records(request->jobs, request->id, &query, add_record, request, &page, error))
        return false;
    if (shortened && page.has_more)
        reply_later(request);
    else
        reply_list_end(request, page.has_more);
    return true;
}

bool api_list_metrics(Request *request, Error *error) {
    return list_records(request, RECORD_METRICS, error);
}

bool api_list_evaluations(Request *request, Error *error) {
    return list_records(request, RECORD_EVALUATION, error);
}

bool api_list_events(Request *request, Error *error) {
    return list_records(request, RECORD_EVENT, error);
}

bool api_list_checkpoints(Request *request, Error *error) {
    return list_records(request, RECORD_CHECKPOINT, error);
}
