#include "jobs/store/checkpoint_rows.h"

#include <stdlib.h>
#include <string.h>

#include "jobs/store/references.h"

static bool read_rows(Database *database, SqlValue job, SavedStep **saved, size_t *count, Error *error) {
    int64_t rows = row_integer_or(database_query(database, "SELECT count(*) FROM checkpoints WHERE job = ?", job), 0);
    if (!(*saved = calloc((size_t)rows + 1, sizeof **saved)))
        return fail_memory(error);
    SqlRow *row = database_query(
        database, "SELECT step, record, recovery, snapshot FROM checkpoints WHERE job = ? ORDER BY step", job);
    for (; row; row = database_next(database, row)) {
        SavedStep *next = &(*saved)[(*count)++];
        *next = (SavedStep){.step = row_integer(row, 0),
                            .record = row_integer(row, 1),
                            .recovery = row_integer(row, 2),
                            .snapshot = strdup(row_text(row, 3))};
        if (!next->snapshot)
            return fail_memory(error);
    }
    return true;
}

bool checkpoint_rows_read(Store *store, int64_t job, SavedStep **saved, size_t *count, Error *error) {
    *count = 0;
    Database *database = store_begin_read(store, error);
    return database &&
           store_end_read(store, database, read_rows(database, sql_integer(job), saved, count, error), error);
}

Answer checkpoint_row_exists(Store *store, int64_t job, int64_t step) {
    return store_finds(store, "SELECT 1 FROM checkpoints WHERE job = ? AND step = ?", sql_integer(job),
                       sql_integer(step));
}

void checkpoint_row_write(Journal *journal, int64_t job, const SavedStep *saved) {
    journal_write(journal, "REPLACE INTO checkpoints (job, step, record, recovery, snapshot) VALUES (?, ?, ?, ?, ?)",
                  sql_integer(job), sql_integer(saved->step), sql_integer(saved->record), sql_integer(saved->recovery),
                  sql_text(saved->snapshot));
}

void checkpoint_row_delete(Journal *journal, int64_t job, int64_t step) {
    journal_write(journal, "DELETE FROM checkpoints WHERE job = ? AND step = ?", sql_integer(job), sql_integer(step));
}

void checkpoint_row_delete_if_unused(Journal *journal, int64_t job, const char *job_id, int64_t step) {
    journal_write(journal,
                  "DELETE FROM checkpoints WHERE job = ?4 AND step = ?2 AND NOT EXISTS (" REFERENCE_READERS ")",
                  sql_text(job_id), sql_integer(step), sql_integer(step), sql_integer(job));
}
