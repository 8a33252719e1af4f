#include "jobs/store/notification_rows.h"

#include "runtime/common/base/clock.h"

static SqlValue milliseconds(double seconds) {
    return sql_integer((int64_t)(seconds * 1e3));
}

void notification_row_add(Journal *journal, const NotificationRow *row) {
    journal_write(journal,
                  "INSERT INTO notifications (job, id, type, receiver, url, body, created_at, due_ms) VALUES"
                  " (?1, ?2, ?3, ?4, ?5, ?6, ?7, iif(EXISTS (SELECT 1 FROM notifications WHERE job = ?1), NULL, ?8))",
                  sql_integer(row->job), sql_text(row->id), sql_text(row->type), sql_text(row->receiver),
                  sql_text(row->url), sql_text(row->body), sql_integer(row->created_at), milliseconds(row->due));
}

void notification_row_postpone(Journal *journal, int64_t number, double due) {
    journal_write(journal, "UPDATE notifications SET tries = tries + 1, due_ms = ? WHERE number = ?", milliseconds(due),
                  sql_integer(number));
}

void notification_row_remove(Journal *journal, int64_t number, int64_t job) {
    journal_write(journal, "DELETE FROM notifications WHERE number = ?", sql_integer(number));
    journal_write(journal,
                  "UPDATE notifications SET due_ms = ? WHERE number = (SELECT min(number) FROM notifications"
                  " WHERE job = ?)",
                  milliseconds(clock_unix()), sql_integer(job));
}

void notification_rows_hasten(Journal *journal) {
    journal_write(journal, "UPDATE notifications SET due_ms = ?1 WHERE due_ms > ?1", milliseconds(clock_unix()));
}

static void visit_receiver(Database *database, const char *receiver, int limit, NotificationVisitor *visit,
                           void *context) {
    SqlRow *row = database_query(database,
                                 "SELECT number, job, id, type, url, body, created_at, tries, due_ms FROM notifications"
                                 " WHERE receiver = ? AND due_ms IS NOT NULL ORDER BY due_ms LIMIT ?",
                                 sql_text(receiver), sql_integer(limit));
    for (; row; row = database_next(database, row))
        visit(context, &(NotificationRow){.number = row_integer(row, 0),
                                          .job = row_integer(row, 1),
                                          .id = row_text(row, 2),
                                          .type = row_text(row, 3),
                                          .receiver = receiver,
                                          .url = row_text(row, 4),
                                          .body = row_text(row, 5),
                                          .created_at = row_integer(row, 6),
                                          .tries = row_integer(row, 7),
                                          .due = (double)row_integer(row, 8) / 1e3});
}

bool notification_rows_next(Store *store, int limit, NotificationVisitor *visit, void *context, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    // It leaps from one receiver to the next in the index, so a dead one's backlog costs nothing.
    SqlRow *row = database_query(
        database, "WITH RECURSIVE receivers(name) AS (SELECT min(receiver) FROM notifications WHERE due_ms IS NOT NULL"
                  " UNION ALL SELECT (SELECT min(receiver) FROM notifications WHERE due_ms IS NOT NULL"
                  " AND receiver > name) FROM receivers WHERE name IS NOT NULL)"
                  " SELECT name FROM receivers WHERE name IS NOT NULL");
    for (; row; row = database_next(database, row))
        visit_receiver(database, row_text(row, 0), limit, visit, context);
    return store_end_read(store, database, true, error);
}
