// One SQLite connection, for one thread at a time. The first failure is kept and turns later calls into no-ops, so the
// one check in `database_end` is enough.
#pragma once

#include <sqlite3.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/common/base/error.h"

typedef struct Database Database;
typedef sqlite3_stmt SqlRow;

typedef struct {
    bool is_integer;
    int64_t integer;
    const char *text; // not copied; NULL is SQL's null
} SqlValue;

static inline SqlValue sql_integer(int64_t integer) {
    return (SqlValue){.is_integer = true, .integer = integer};
}

static inline SqlValue sql_text(const char *text) {
    return (SqlValue){.text = text};
}

// An array and its length. The first element is a placeholder, since SQL's parameters count from 1.
#define SQL_VALUES(...) (const SqlValue[]){{0}, __VA_ARGS__}, COUNT_OF(((const SqlValue[]){{0}, __VA_ARGS__}))

Database *database_open(const char *path, bool writable, Error *error);
void database_close(Database *database);

void database_begin(Database *database);
// Commits if `keep` and nothing failed, else rolls back. A failure of the database replaces `error`, since whatever
// the caller concluded from missing rows is then wrong. Returns whether it committed.
bool database_end(Database *database, bool keep, Error *error);

// Statements without parameters or results.
void database_script(Database *database, const char *sql);

// Runs a statement and gives its first row, or NULL. `sql` must be a literal: it is prepared once, found again by its
// address, and has one set of rows at a time. The rest are SqlValues for ?1, ?2, ...
#define database_query(database, sql, ...) database_query_values(database, sql, SQL_VALUES(__VA_ARGS__))
SqlRow *database_query_values(Database *database, const char *sql, const SqlValue *values, size_t count);
SqlRow *database_next(Database *database, SqlRow *row);

static inline int64_t row_integer(SqlRow *row, int column) {
    return sqlite3_column_int64(row, column);
}

static inline const char *row_text(SqlRow *row, int column) {
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text ? text : "";
}

static inline size_t row_length(SqlRow *row, int column) {
    return (size_t)sqlite3_column_bytes(row, column);
}

// The first column, or `fallback` if there is no row.
static inline int64_t row_integer_or(SqlRow *row, int64_t fallback) {
    return row ? row_integer(row, 0) : fallback;
}
