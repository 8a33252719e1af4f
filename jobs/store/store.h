// The data folder and its database: one writer, and readers that never wait for it. Thread-safe.
#pragma once

#include "jobs/common/terms.h"
#include "jobs/store/database.h"
#include "runtime/common/base/files.h"

typedef struct Store Store;

// Ends the name of an upload until it is whole.
#define UPLOAD_DRAFT ".partial"
// With a number, the name of a job's earlier artifacts while their replacement is not yet committed.
#define REPLACED_ARTIFACTS "artifacts.replaced-"

// The files of migrations/. A database's user_version is the number of them that it has had.
extern const char *const MIGRATIONS[];
extern const int MIGRATION_COUNT;

// Creates and locks the folder, and migrates the database. A folder that has jobs or uploads but no database is
// refused.
Store *store_open(const char *folder, Error *error);
// Before that, to keep the database elsewhere. The folder gets a link to it, so the two cannot be parted by mistake.
bool store_link_database(const char *folder, const char *database_folder, Error *error);
void store_close(Store *store);

// Absolute and resolved.
const char *store_folder(const Store *store);
// Paths that cannot be too long: `store_open` leaves room, and ids and names are the server's own.
Path store_path(const Store *store, const char *format, ...) PRINTF_LIKE(2);
Path store_artifacts_path(const Store *store, const char *job_id);
Path store_checkpoint_path(const Store *store, const char *job_id, int64_t step);

// A snapshot of the database, which `store_end_read` gives back. `ok` is the caller's own verdict, passed through.
Database *store_begin_read(Store *store, Error *error);
bool store_end_read(Store *store, Database *database, bool ok, Error *error);

// Whether a query has a row, for work that must leave things alone when the database cannot say.
typedef enum { ANSWER_UNKNOWN, ANSWER_NO, ANSWER_YES } Answer;
#define store_finds(store, sql, ...) store_finds_values(store, sql, SQL_VALUES(__VA_ARGS__))
Answer store_finds_values(Store *store, const char *sql, const SqlValue *values, size_t count);

// Runs `work` in a transaction that is on disk when this returns true. On a full disk it is run a second time, in the
// space that the store had set aside, so that jobs can still be failed, cancelled and deleted.
typedef bool Transaction(Database *database, void *context, Error *error);
bool store_write(Store *store, Transaction *work, void *context, Error *error);
// Fails with ERROR_DISK_FULL while that space cannot be set aside again. New work should then be refused.
bool store_has_room(Store *store, Error *error);
// Writes to the database, changing nothing, to learn whether it can be.
void store_try_writing(Store *store);
// Fails from any write's failure until such a trial succeeds, and while a write hangs. Never waits.
bool store_is_writable(Store *store, Error *error);

typedef struct {
    char text[32];
} ResourceId;

// `prefix` and then random hexadecimal digits.
bool resource_id_create(const char *prefix, int digits, ResourceId *id, Error *error);
ResourceId resource_id(const char *text);
