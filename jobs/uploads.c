// An upload is written as a draft, renamed, and exists once its row does.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "jobs/internal.h"
#include "jobs/jobs.h"
#include "jobs/store/upload_rows.h"

enum { FILE_ID_DIGITS = 24 };

struct Upload {
    Jobs *jobs;
    ResourceId id;
    Path path;
    int descriptor;
    int64_t bytes;
};

static bool create_file(Upload *upload, Error *error) {
    Store *store = upload->jobs->ledger.store;
    if (!store_has_room(store, error) || !resource_id_create("file-", FILE_ID_DIGITS, &upload->id, error))
        return false;
    upload->path = store_path(store, "files/%s" UPLOAD_DRAFT, upload->id.text);
    upload->descriptor = open(upload->path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return upload->descriptor >= 0 || fail_errno(error, ERROR_IO, "cannot create %s", upload->path.text);
}

Upload *upload_begin(Jobs *jobs, Error *error) {
    Upload *upload = calloc(1, sizeof *upload);
    if (!upload) {
        fail_memory(error);
        return NULL;
    }
    upload->jobs = jobs;
    if (create_file(upload, error))
        return upload;
    free(upload);
    return NULL;
}

bool upload_write(Upload *upload, const void *bytes, size_t size, Error *error) {
    upload->bytes += (int64_t)size;
    return file_write(upload->descriptor, bytes, size, upload->path.text, error);
}

void upload_abort(Upload *upload) {
    if (!upload)
        return;
    close(upload->descriptor);
    janitor_discard(upload->jobs->ledger.janitor, upload->path.text);
    free(upload);
}

static bool describe(const Upload *upload, const UploadRow *row, int64_t now, Buffer *out, Error *error) {
    buffer_printf(out, "{\"id\":\"%s\",\"object\":\"file\",\"bytes\":%lld,\"created_at\":%lld,\"filename\":",
                  upload->id.text, (long long)upload->bytes, (long long)now);
    json_print_string(out, row->filename, strlen(row->filename));
    buffer_append_text(out, ",\"purpose\":");
    json_print_string(out, row->purpose, strlen(row->purpose));
    buffer_append_text(out, ",\"status\":\"processed\",\"status_details\":null,\"expires_at\":");
    if (row->expires_at)
        buffer_printf(out, "%lld}", (long long)row->expires_at);
    else
        buffer_append_text(out, "null}");
    return !out->failed || fail_memory(error);
}

bool upload_commit(Upload *upload, const char *filename, const char *purpose, int64_t expires_after, Buffer *out,
                   Error *error) {
    Store *store = upload->jobs->ledger.store;
    int64_t now = time(NULL);
    UploadRow row = {.id = upload->id.text,
                     .filename = filename,
                     .purpose = purpose,
                     .expires_at = expires_after > 0 ? now + expires_after : 0};
    Buffer json = {0};
    Path path = store_path(store, "files/%s", upload->id.text);
    bool stored = file_finish(upload->descriptor, upload->path.text, error) &&
                  file_publish(upload->path.text, path.text, error) && describe(upload, &row, now, &json, error);
    row.json = json.data;
    stored = stored && upload_row_insert(store, row, error);
    if (stored) {
        buffer_append(out, json.data, json.length);
    } else {
        janitor_discard(upload->jobs->ledger.janitor, upload->path.text);
        janitor_discard(upload->jobs->ledger.janitor, path.text);
    }
    buffer_free(&json);
    free(upload);
    return stored;
}

bool uploads_list(Jobs *jobs, const UploadQuery *query, ItemVisitor *visit, void *context, bool *has_more,
                  Error *error) {
    return upload_rows_list(jobs->ledger.store, query, visit, context, has_more, error);
}

bool uploads_get(Jobs *jobs, const char *id, Buffer *out, Error *error) {
    return upload_row_get(jobs->ledger.store, id, out, error);
}

bool uploads_path(Jobs *jobs, const char *id, Path *path, Error *error) {
    if (!upload_row_get(jobs->ledger.store, id, NULL, error))
        return false;
    *path = store_path(jobs->ledger.store, "files/%s", id);
    return true;
}

bool uploads_delete(Jobs *jobs, const char *id, Error *error) {
    if (!upload_row_expire(jobs->ledger.store, id, error))
        return false;
    janitor_discard(jobs->ledger.janitor, store_path(jobs->ledger.store, "files/%s", id).text);
    return true;
}
