#include "jobs/store/event_file_rows.h"

void event_file_row_renew(Journal *journal, int64_t job) {
    journal_write(journal,
                  "INSERT INTO event_files (job, edition) VALUES (?, 1)"
                  " ON CONFLICT (job) DO UPDATE SET edition = edition + 1",
                  sql_integer(job));
}

bool event_file_rows_read(Store *store, Buffer *rows, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *row = database_query(
        database, "SELECT job, edition, id, state = 'running' FROM event_files CROSS JOIN jobs ON number = job");
    for (; row; row = database_next(database, row)) {
        EventFileRow file = {row_integer(row, 0), row_integer(row, 1), resource_id(row_text(row, 2)),
                             row_integer(row, 3)};
        buffer_append(rows, &file, sizeof file);
    }
    return store_end_read(store, database, !rows->failed || fail_memory(error), error);
}

static bool remove_row(Database *database, void *context, Error *error) {
    (void)error;
    const EventFileRow *row = context;
    database_query(database, "DELETE FROM event_files WHERE job = ? AND edition = ?", sql_integer(row->job),
                   sql_integer(row->edition));
    return true;
}

bool event_file_row_remove(Store *store, EventFileRow row, Error *error) {
    return store_write(store, remove_row, &row, error);
}
