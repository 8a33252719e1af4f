// An upload is written as a draft, renamed, and exists once its row does. Deleting one makes it expire, so that its row
// outlasts its file and the janitor finishes what a crash interrupts.
#include "jobs/uploads.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "jobs/internal.h"
#include "jobs/references.h"

enum { FILE_ID_DIGITS = 24 };

// ?1 is the present time.
#define UNEXPIRED "(expires_at IS NULL OR expires_at > ?1)"
#define FILES_BETWEEN "SELECT json FROM files WHERE " UNEXPIRED " AND number > ?2 AND number < ?3"
#define ALL_FILES FILES_BETWEEN " AND ?4 IS NULL ORDER BY number"
#define FILES_OF_PURPOSE FILES_BETWEEN " AND purpose = ?4 ORDER BY number"

struct Upload {
    Jobs *jobs;
    ResourceId id;
    Path path;
    int descriptor;
    int64_t bytes;
    // For the row.
    const char *filename, *purpose;
    int64_t expires_at; // or 0
    Buffer json;
};

static bool create_file(Upload *upload, Error *error) {
    Store *store = upload->jobs->store;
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
    janitor_discard(upload->jobs->janitor, upload->path.text);
    free(upload);
}

static bool describe(Upload *upload, int64_t now, Error *error) {
    Buffer *out = &upload->json;
    buffer_printf(out, "{\"id\":\"%s\",\"object\":\"file\",\"bytes\":%lld,\"created_at\":%lld,\"filename\":",
                  upload->id.text, (long long)upload->bytes, (long long)now);
    json_print_string(out, upload->filename, strlen(upload->filename));
    buffer_append_text(out, ",\"purpose\":");
    json_print_string(out, upload->purpose, strlen(upload->purpose));
    buffer_append_text(out, ",\"status\":\"processed\",\"status_details\":null,\"expires_at\":");
    if (upload->expires_at)
        buffer_printf(out, "%lld}", (long long)upload->expires_at);
    else
        buffer_append_text(out, "null}");
    return !out->failed || fail_memory(error);
}

static bool insert(Database *database, void *context, Error *error) {
    (void)error;
    const Upload *upload = context;
    database_query(database,
                   "INSERT INTO files (id, filename, purpose, expires_at, json) VALUES (?, ?, ?, nullif(?, 0), ?)",
                   sql_text(upload->id.text), sql_text(upload->filename), sql_text(upload->purpose),
                   sql_integer(upload->expires_at), sql_text(upload->json.data));
    return true;
}

bool upload_commit(Upload *upload, const char *filename, const char *purpose, int64_t expires_after, Buffer *out,
                   Error *error) {
    Store *store = upload->jobs->store;
    int64_t now = time(NULL);
    upload->filename = filename;
    upload->purpose = purpose;
    upload->expires_at = expires_after > 0 ? now + expires_after : 0;
    Path path = store_path(store, "files/%s", upload->id.text);
    bool stored = file_finish(upload->descriptor, upload->path.text, error) &&
                  file_publish(upload->path.text, path.text, error) && describe(upload, now, error) &&
                  store_write(store, insert, upload, error);
    if (stored) {
        buffer_append(out, upload->json.data, upload->json.length);
    } else {
        janitor_discard(upload->jobs->janitor, upload->path.text);
        janitor_discard(upload->jobs->janitor, path.text);
    }
    buffer_free(&upload->json);
    free(upload);
    return stored;
}

// Its JSON and number.
static Row *find_file(Database *database, const char *id, Error *error) {
    Row *row = database_query(database, "SELECT json, number FROM files WHERE " UNEXPIRED " AND id = ?2",
                              sql_integer(time(NULL)), sql_text(id));
    if (!row)
        error_set(error, ERROR_NOT_FOUND, "there is no uploaded file %.100s", id);
    return row;
}

static bool list_files(Database *database, const UploadQuery *query, ItemVisitor *visit, void *context, bool *has_more,
                       Error *error) {
    int64_t low = 0, high = INT64_MAX;
    if (query->after) {
        Row *after = find_file(database, query->after, error);
        if (!after)
            return fail_field(error, ERROR_INVALID_REQUEST, "after", "after: %s", error->message);
        *(query->oldest_first ? &low : &high) = row_integer(after, 1);
    }
    const char *sql = query->purpose ? (query->oldest_first ? FILES_OF_PURPOSE : FILES_OF_PURPOSE " DESC")
                                     : (query->oldest_first ? ALL_FILES : ALL_FILES " DESC");
    Row *row = database_query(database, sql, sql_integer(time(NULL)), sql_integer(low), sql_integer(high),
                              sql_text(query->purpose));
    for (int count = 0; row && count < query->limit; count++, row = database_next(database, row)) {
        const char *json = row_text(row, 0);
        visit(context, json, row_length(row, 0));
    }
    *has_more = row;
    return true;
}

bool uploads_list(Jobs *jobs, const UploadQuery *query, ItemVisitor *visit, void *context, bool *has_more,
                  Error *error) {
    Database *database = store_begin_read(jobs->store, error);
    return database &&
           store_end_read(jobs->store, database, list_files(database, query, visit, context, has_more, error), error);
}

// `out` may be NULL.
bool uploads_get(Jobs *jobs, const char *id, Buffer *out, Error *error) {
    Database *database = store_begin_read(jobs->store, error);
    if (!database)
        return false;
    Row *row = find_file(database, id, error);
    if (row && out)
        buffer_append_text(out, row_text(row, 0));
    return store_end_read(jobs->store, database, row, error);
}

bool uploads_path(Jobs *jobs, const char *id, Path *path, Error *error) {
    if (!uploads_get(jobs, id, NULL, error))
        return false;
    *path = store_path(jobs->store, "files/%s", id);
    return true;
}

static bool expire_now(Database *database, void *context, Error *error) {
    const char *id = *(const char **)context;
    if (!find_file(database, id, error) || !reference_is_free(database, id, NO_STEP, NO_STEP, error))
        return false;
    database_query(database, "UPDATE files SET expires_at = 0 WHERE id = ?", sql_text(id));
    return true;
}

bool uploads_delete(Jobs *jobs, const char *id, Error *error) {
    if (!store_write(jobs->store, expire_now, &id, error))
        return false;
    janitor_discard(jobs->janitor, store_path(jobs->store, "files/%s", id).text);
    return true;
}
