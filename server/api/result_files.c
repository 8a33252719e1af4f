#include "server/api/result_files.h"

#include <stdio.h>

#include "server/api/csv.h"
#include "server/text.h"

#define JOB_PREFIX "job-"

typedef struct {
    const char *prefix; // followed by the rest of the job's id
    RecordKind kind;
    const char *loss_name; // in OpenAI's files
} ResultKind;

static const ResultKind KINDS[] = {{"file-metrics-", RECORD_METRICS, "train_loss"},
                                   {"file-evaluations-", RECORD_EVALUATION, "valid_loss"}};

static const ResultKind *kind_of(const char *id) {
    for (const ResultKind *kind = KINDS; kind < KINDS + COUNT_OF(KINDS); kind++)
        if (text_after(id, kind->prefix))
            return kind;
    return NULL;
}

bool is_result_file(const char *id) {
    return kind_of(id);
}

static bool job_has(const cJSON *job, const ResultKind *kind) {
    return json_get(job, "finished_at") &&
           (kind->kind == RECORD_METRICS ? json_integer(json_get(job, "progress"), "step", 0) > 0
                                         : json_get(job, "last_evaluation") != NULL);
}

cJSON *result_files_of(const cJSON *job) {
    cJSON *ids = cJSON_CreateArray();
    const char *rest = text_after(json_string(job, "id", NULL), JOB_PREFIX);
    for (const ResultKind *kind = KINDS; rest && kind < KINDS + COUNT_OF(KINDS); kind++) {
        char id[64];
        snprintf(id, sizeof id, "%s%s", kind->prefix, rest);
        if (job_has(job, kind))
            cJSON_AddItemToArray(ids, cJSON_CreateString(id));
    }
    return ids;
}

typedef struct {
    char job_id[sizeof((Request *)NULL)->id];
    CsvSource source;
    int64_t created_at;
} ResultFile;

static bool find(const Request *request, ResultFile *file, Error *error) {
    const ResultKind *kind = kind_of(request->id);
    snprintf(file->job_id, sizeof file->job_id, JOB_PREFIX "%.100s", request->id + strlen(kind->prefix));
    file->source = (CsvSource){file->job_id, {.kinds = kind->kind}, kind->loss_name};
    Buffer text = {0};
    bool read = jobs_get(request->jobs, file->job_id, &text, error);
    cJSON *job = read ? cJSON_ParseWithLength(text.data, text.length) : NULL;
    bool found = read && (job || fail_memory(error)) &&
                 (job_has(job, kind) || fail(error, ERROR_NOT_FOUND, "there is no file %s", request->id));
    file->created_at = json_integer(job, "finished_at", 0);
    cJSON_Delete(job);
    buffer_free(&text);
    return found;
}

bool result_file_show(Request *request, Error *error) {
    if (request->work == WORK_INSTANT) {
        reply_later(request);
        return true;
    }
    ResultFile file;
    int64_t bytes;
    if (!find(request, &file, error) || !csv_measure(request, &file.source, &bytes, error))
        return false;
    Buffer *out = &request->reply.body;
    buffer_printf(out, "{\"id\":\"%s\",\"object\":\"file\",\"bytes\":%lld,\"created_at\":%lld,\"filename\":\"",
                  request->id, (long long)bytes, (long long)file.created_at);
    csv_print_filename(&file.source, out);
    buffer_append_text(
        out,
        "\",\"purpose\":\"fine-tune-results\",\"status\":\"processed\",\"status_details\":null,\"expires_at\":null}");
    return true;
}

bool result_file_send(Request *request, Error *error) {
    ResultFile file;
    return find(request, &file, error) && csv_reply(request, &file.source, error);
}
