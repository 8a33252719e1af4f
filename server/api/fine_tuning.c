// The routes of OpenAI's fine-tuning API.
#include "server/api/handlers.h"
#include "server/api/openai.h"
#include "server/text.h"

static cJSON *view_of(cJSON *translate(const cJSON *), const char *json, size_t length) {
    cJSON *original = cJSON_ParseWithLength(json, length), *view = translate(original);
    cJSON_Delete(original);
    return view;
}

// Replaces the job that the reply holds with its view.
static bool translate_reply(Request *request, Error *error) {
    Buffer *body = &request->reply.body;
    cJSON *view = view_of(openai_job, body->data, body->length);
    buffer_clear(body);
    return reply_json(request, view, error);
}

static void add_view(Request *request, cJSON *view) {
    reply_list_item(request, "", 0);
    json_print(&request->reply.body, view);
    request->reply.body.failed |= !view;
    cJSON_Delete(view);
}

bool api_create_fine_tuning(Request *request, Error *error) {
    cJSON *spec = openai_to_spec(request->json, error);
    bool submitted = spec && submit_with_key(request, spec, &request->reply.body, error);
    cJSON_Delete(spec);
    if (!submitted)
        openai_rename_params(request->faults, error);
    return submitted && translate_reply(request, error);
}

static void add_job(void *request, const char *json, size_t length) {
    add_view(request, view_of(openai_job, json, length));
}

bool api_list_fine_tunings(Request *request, Error *error) {
    return list_jobs_with(request, add_job, error);
}

bool api_get_fine_tuning(Request *request, Error *error) {
    return api_get_job(request, error) && translate_reply(request, error);
}

bool api_cancel_fine_tuning(Request *request, Error *error) {
    return api_cancel_job(request, error) && translate_reply(request, error);
}

bool api_pause_fine_tuning(Request *request, Error *error) {
    return api_pause_job(request, error) && translate_reply(request, error);
}

bool api_resume_fine_tuning(Request *request, Error *error) {
    return api_resume_job(request, error) && translate_reply(request, error);
}

static void collect(void *records, const Record *record) {
    cJSON_AddItemToArray(records, cJSON_ParseWithLength(record->json, record->length));
}

// Gives an array, or NULL.
static cJSON *read_records(Request *request, const RecordQuery *query, bool *has_more, Error *error) {
    cJSON *records = cJSON_CreateArray();
    RecordPage page;
    if ((records || fail_memory(error)) &&
        jobs_records(request->jobs, request->id, query, collect, records, &page, error)) {
        *has_more = page.has_more;
        return records;
    }
    cJSON_Delete(records);
    return NULL;
}

typedef cJSON *RecordView(Request *request, const cJSON *record);

static bool list_newest(Request *request, int kinds, const char *prefix, RecordView *view, Error *error) {
    RecordQuery query = {.kinds = kinds, .limit = (int)request_count(request, "limit"), .newest_first = true};
    const char *after = request_text(request, "after"), *number = text_after(after, prefix);
    if (after && !(number && text_to_count(number, &query.after)))
        return fail_field(error, ERROR_INVALID_REQUEST, "after", "after must be an id such as %s12, not \"%.100s\"",
                          prefix, after);
    bool has_more;
    cJSON *records = read_records(request, &query, &has_more, error);
    if (!records)
        return false;
    reply_list_begin(request);
    for (const cJSON *record = records->child; record; record = record->next)
        add_view(request, view(request, record));
    reply_list_end(request, has_more);
    cJSON_Delete(records);
    return true;
}

static cJSON *view_event(Request *request, const cJSON *record) {
    (void)request;
    return openai_event(record);
}

bool api_list_fine_tuning_events(Request *request, Error *error) {
    return list_newest(request, RECORD_METRICS | RECORD_EVALUATION | RECORD_EVENT, OPENAI_EVENT_PREFIX, view_event,
                       error);
}

// A step's metrics and evaluation are stored before its checkpoint, as are later steps' while it is being written.
static cJSON *read_last_before(Request *request, RecordKind kind, const cJSON *checkpoint) {
    RecordQuery query = {.kinds = kind,
                         .after = json_integer(checkpoint, "id", 0),
                         .before_step = json_integer(checkpoint, "step", 0) + 1,
                         .limit = 1,
                         .newest_first = true};
    bool has_more;
    Error ignored; // the checkpoint is then shown without these figures
    return read_records(request, &query, &has_more, &ignored);
}

static cJSON *view_checkpoint(Request *request, const cJSON *checkpoint) {
    cJSON *metrics = read_last_before(request, RECORD_METRICS, checkpoint);
    cJSON *evaluations = read_last_before(request, RECORD_EVALUATION, checkpoint);
    cJSON *view =
        openai_checkpoint(request->id, checkpoint, cJSON_GetArrayItem(metrics, 0), cJSON_GetArrayItem(evaluations, 0));
    cJSON_Delete(metrics);
    cJSON_Delete(evaluations);
    return view;
}

bool api_list_fine_tuning_checkpoints(Request *request, Error *error) {
    return list_newest(request, RECORD_CHECKPOINT, OPENAI_CHECKPOINT_PREFIX, view_checkpoint, error);
}
