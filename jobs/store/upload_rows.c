#include "jobs/store/upload_rows.h"

#include <time.h>

#include "jobs/store/references.h"

// ?1 is the present time.
#define UNEXPIRED "(expires_at IS NULL OR expires_at > ?1)"
#define FILES_BETWEEN "SELECT json FROM files WHERE " UNEXPIRED " AND number > ?2 AND number < ?3"
#define ALL_FILES FILES_BETWEEN " AND ?4 IS NULL ORDER BY number"
#define FILES_OF_PURPOSE FILES_BETWEEN " AND purpose = ?4 ORDER BY number"

static bool insert(Database *database, void *context, Error *error) {
    (void)error;
    const UploadRow *row = context;
    database_query(database,
                   "INSERT INTO files (id, filename, purpose, expires_at, json) VALUES (?, ?, ?, nullif(?, 0), ?)",
                   sql_text(row->id), sql_text(row->filename), sql_text(row->purpose), sql_integer(row->expires_at),
                   sql_text(row->json));
    return true;
}

bool upload_row_insert(Store *store, UploadRow row, Error *error) {
    return store_write(store, insert, &row, error);
}

// Its JSON and number.
static SqlRow *find_file(Database *database, const char *id, Error *error) {
    SqlRow *row = database_query(database, "SELECT json, number FROM files WHERE " UNEXPIRED " AND id = ?2",
                                 sql_integer(time(NULL)), sql_text(id));
    if (!row)
        error_set(error, ERROR_NOT_FOUND, "there is no uploaded file %.100s", id);
    return row;
}

static bool list_files(Database *database, const UploadQuery *query, ItemVisitor *visit, void *context, bool *has_more,
                       Error *error) {
    int64_t low = 0, high = INT64_MAX;
    if (query->after) {
        SqlRow *after = find_file(database, query->after, error);
        if (!after)
            return fail_field(error, ERROR_INVALID_REQUEST, "after", "after: %s", error->message);
        *(query->oldest_first ? &low : &high) = row_integer(after, 1);
    }
    const char *sql = query->purpose ? (query->oldest_first ? FILES_OF_PURPOSE : FILES_OF_PURPOSE " DESC")
                                     : (query->oldest_first ? ALL_FILES : ALL_FILES " DESC");
    SqlRow *row = database_query(database, sql, sql_integer(time(NULL)), sql_integer(low), sql_integer(high),
                                 sql_text(query->purpose));
    for (int count = 0; row && count < query->limit; count++, row = database_next(database, row)) {
        const char *json = row_text(row, 0);
        visit(context, json, row_length(row, 0));
    }
    *has_more = row;
    return true;
}

bool upload_rows_list(Store *store, const UploadQuery *query, ItemVisitor *visit, void *context, bool *has_more,
                      Error *error) {
    Database *database = store_begin_read(store, error);
    return database &&
           store_end_read(store, database, list_files(database, query, visit, context, has_more, error), error);
}

bool upload_row_get(Store *store, const char *id, Buffer *out, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *row = find_file(database, id, error);
    if (row && out)
        buffer_append_text(out, row_text(row, 0));
    return store_end_read(store, database, row, error);
}

static bool expire_now(Database *database, void *context, Error *error) {
    const char *id = *(const char **)context;
    if (!find_file(database, id, error) || !reference_is_free(database, id, NO_STEP, error))
        return false;
    database_query(database, "UPDATE files SET expires_at = 0 WHERE id = ?", sql_text(id));
    return true;
}

bool upload_row_expire(Store *store, const char *id, Error *error) {
    return store_write(store, expire_now, &id, error);
}
