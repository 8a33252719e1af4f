#include "jobs/store/change_rows.h"

#include <stdio.h>

void change_row_add(Journal *journal, const char *type, const char *json) {
    journal_write(journal, INSERT_CHANGE, sql_text(type), sql_text(json));
}

static void visit_gap(int64_t after, int64_t last_missed, RecordVisitor *visit, void *context) {
    char json[96];
    int length = snprintf(json, sizeof json, "{\"id\":%lld,\"type\":\"gap\",\"data\":{\"missed\":%lld}}",
                          (long long)last_missed, (long long)(last_missed - after));
    visit(context, &(Record){last_missed, RECORD_EVENT, "gap", json, (size_t)length});
}

bool change_rows_page(Store *store, const RecordQuery *query, RecordVisitor *visit, void *context, RecordPage *page,
                      Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *row = database_query(
        database, "SELECT id, type, '{\"id\":' || id || ',' || substr(json, 2) FROM changes WHERE id > ? ORDER BY id",
        sql_integer(query->after));
    if (row && row_integer(row, 0) > query->after + 1)
        visit_gap(query->after, row_integer(row, 0) - 1, visit, context);
    for (int count = 0; row && count < query->limit; count++, row = database_next(database, row)) {
        const char *json = row_text(row, 2);
        visit(context, &(Record){row_integer(row, 0), RECORD_EVENT, row_text(row, 1), json, row_length(row, 2)});
    }
    *page = (RecordPage){.has_more = row};
    return store_end_read(store, database, true, error);
}

bool change_rows_last(Store *store, int64_t *id, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    *id = row_integer_or(database_query(database, "SELECT max(id) FROM changes"), 0);
    return store_end_read(store, database, true, error);
}
