#include "jobs/store/database.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_STATEMENTS = 128, BUSY_TIMEOUT_MS = 3000 };

struct Database {
    sqlite3 *connection;
    bool writable, failed;
    Error failure;
    size_t statement_count;
    struct {
        const char *sql;
        sqlite3_stmt *prepared;
    } statements[MAX_STATEMENTS];
};

static bool check(Database *database, int result) {
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return true;
    if (database->failed)
        return false;
    int cause = result == SQLITE_IOERR || result == SQLITE_CANTOPEN ? sqlite3_system_errno(database->connection) : 0;
    ErrorCode code = result == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT ? ERROR_DISK_FULL
                     : result == SQLITE_NOMEM                                    ? ERROR_OUT_OF_MEMORY
                                                                                 : ERROR_IO;
    database->failed = true;
    return fail(&database->failure, code, "cannot use the job database: %s", sqlite3_errmsg(database->connection));
}

Database *database_open(const char *path, bool writable, Error *error) {
    Database *database = calloc(1, sizeof *database);
    if (!database) {
        fail_memory(error);
        return NULL;
    }
    database->writable = writable;
    int flags = SQLITE_OPEN_NOMUTEX | (writable ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY);
    if (check(database, sqlite3_open_v2(path, &database->connection, flags, NULL)))
        sqlite3_busy_timeout(database->connection, BUSY_TIMEOUT_MS);
    if (writable)
        database_script(database, "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                                  "PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 33554432;"
                                  "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = OFF");
    if (!database->failed)
        return database;
    *error = database->failure;
    error_wrap(error, error->code, "%s", path);
    database_close(database);
    return NULL;
}

void database_close(Database *database) {
    if (!database)
        return;
    for (size_t i = 0; i < database->statement_count; i++)
        sqlite3_finalize(database->statements[i].prepared);
    sqlite3_close(database->connection);
    free(database);
}

void database_begin(Database *database) {
    database_query(database, database->writable ? "BEGIN IMMEDIATE" : "BEGIN");
}

bool database_end(Database *database, bool keep, Error *error) {
    for (size_t i = 0; i < database->statement_count; i++)
        if (sqlite3_stmt_busy(database->statements[i].prepared))
            check(database, sqlite3_reset(database->statements[i].prepared));
    if (keep)
        database_query(database, "COMMIT");
    bool failed = database->failed;
    if (failed)
        *error = database->failure;
    database->failed = false;
    if (!sqlite3_get_autocommit(database->connection))
        sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    return keep && !failed;
}

void database_script(Database *database, const char *sql) {
    if (!database->failed)
        check(database, sqlite3_exec(database->connection, sql, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(Database *database, const char *sql) {
    for (size_t i = 0; i < database->statement_count; i++)
        if (database->statements[i].sql == sql)
            return database->statements[i].prepared;
    if (database->statement_count == MAX_STATEMENTS) {
        database->failed = true;
        error_set(&database->failure, ERROR_INTERNAL, "more than %d SQL statements", MAX_STATEMENTS);
        return NULL;
    }
    sqlite3_stmt *prepared;
    if (!check(database, sqlite3_prepare_v3(database->connection, sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, NULL)))
        return NULL;
    database->statements[database->statement_count].sql = sql;
    return database->statements[database->statement_count++].prepared = prepared;
}

SqlRow *database_query_values(Database *database, const char *sql, const SqlValue *values, size_t count) {
    sqlite3_stmt *statement = database->failed ? NULL : prepare(database, sql);
    if (!statement)
        return NULL;
    sqlite3_reset(statement);
    for (int i = 1; i < (int)count; i++)
        check(database, values[i].is_integer ? sqlite3_bind_int64(statement, i, values[i].integer)
                                             : sqlite3_bind_text(statement, i, values[i].text, -1, SQLITE_STATIC));
    return database_next(database, statement);
}

SqlRow *database_next(Database *database, SqlRow *row) {
    if (database->failed)
        return NULL;
    int result = sqlite3_step(row);
    if (result == SQLITE_ROW)
        return row;
    check(database, result);
    sqlite3_reset(row);
    return NULL;
}
