#include "jobs/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"

enum { MAX_IDLE_READERS = 32, RESERVE_BYTES = 4 << 20, LONGEST_INNER_PATH = 512, HANGING_SECONDS = 10 };

typedef enum { WRITABLE, DISK_FULL, UNWRITABLE } Health;

struct Store {
    Path folder;
    int folder_lock;
    pthread_mutex_t writer_lock, readers_lock;
    Database *writer, *idle_readers[MAX_IDLE_READERS];
    int idle_count;
    // Changed under `writer_lock`.
    atomic_bool has_reserve;
    _Atomic Health health;
    _Atomic double writing_since; // monotonic, or 0
};

const char *store_folder(const Store *store) {
    return store->folder.text;
}

Path store_path(const Store *store, const char *format, ...) {
    Path path;
    char *rest = stpcpy(stpcpy(path.text, store->folder.text), "/");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rest, LONGEST_INNER_PATH, format, arguments);
    va_end(arguments);
    return path;
}

Path store_artifacts_path(const Store *store, const char *job_id) {
    return store_path(store, "jobs/%s/artifacts", job_id);
}

Path store_checkpoint_path(const Store *store, const char *job_id, int64_t step) {
    return store_path(store, "jobs/%s/checkpoints/step-%lld", job_id, (long long)step);
}

static bool release_reserve(Store *store) {
    store->has_reserve = false;
    return unlink(store_path(store, "reserve").text) == 0;
}

static bool take_reserve(Store *store, Error *error) {
    struct statvfs disk;
    if (statvfs(store->folder.text, &disk) == 0 && disk.f_blocks > 0 &&
        (double)disk.f_bavail * (double)disk.f_frsize < 2 * RESERVE_BYTES)
        return fail(error, ERROR_DISK_FULL, "the disk that holds %s is full", store->folder.text);
    Path path = store_path(store, "reserve");
    int descriptor = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", path.text);
    int result = posix_fallocate(descriptor, 0, RESERVE_BYTES);
    close(descriptor);
    if (result != 0) {
        release_reserve(store);
        errno = result;
        return fail_errno(error, ERROR_IO, "cannot write %s", path.text);
    }
    store->has_reserve = true;
    return true;
}

bool store_has_room(Store *store, Error *error) {
    if (store->has_reserve)
        return true;
    pthread_mutex_lock(&store->writer_lock);
    bool taken = take_reserve(store, error);
    pthread_mutex_unlock(&store->writer_lock);
    return taken;
}

static void note_failure(Store *store, const Error *error) {
    if (error->code == ERROR_DISK_FULL || error->code == ERROR_IO)
        store->health = error->code == ERROR_DISK_FULL ? DISK_FULL : UNWRITABLE;
}

// Needs `writer_lock`.
static bool write_once(Store *store, Transaction *work, void *context, Error *error) {
    store->writing_since = clock_monotonic();
    database_begin(store->writer);
    bool written = database_end(store->writer, work(store->writer, context, error), error);
    store->writing_since = 0;
    if (!written)
        note_failure(store, error);
    return written;
}

bool store_write(Store *store, Transaction *work, void *context, Error *error) {
    pthread_mutex_lock(&store->writer_lock);
    bool written;
    do
        written = write_once(store, work, context, error);
    while (!written && error->code == ERROR_DISK_FULL && release_reserve(store));
    pthread_mutex_unlock(&store->writer_lock);
    return written;
}

Database *store_begin_read(Store *store, Error *error) {
    pthread_mutex_lock(&store->readers_lock);
    Database *database = store->idle_count ? store->idle_readers[--store->idle_count] : NULL;
    pthread_mutex_unlock(&store->readers_lock);
    if (!database)
        database = database_open(store_path(store, "lockstep.db").text, false, error);
    if (database)
        database_begin(database);
    return database;
}

bool store_end_read(Store *store, Database *database, bool ok, Error *error) {
    ok = database_end(database, ok, error);
    pthread_mutex_lock(&store->readers_lock);
    bool kept = store->idle_count < MAX_IDLE_READERS;
    if (kept)
        store->idle_readers[store->idle_count++] = database;
    pthread_mutex_unlock(&store->readers_lock);
    if (!kept)
        database_close(database);
    return ok;
}

Answer store_finds_values(Store *store, const char *sql, const SqlValue *values, size_t count) {
    Error ignored;
    Database *database = store_begin_read(store, &ignored);
    if (!database)
        return ANSWER_UNKNOWN;
    Answer answer = database_query_values(database, sql, values, count) ? ANSWER_YES : ANSWER_NO;
    return store_end_read(store, database, true, &ignored) ? answer : ANSWER_UNKNOWN;
}

// It writes a page even where the version is the same.
static bool stamp_version(Database *database, void *context, Error *error) {
    (void)context, (void)error;
    char stamp[48];
    snprintf(stamp, sizeof stamp, "PRAGMA user_version = %d", MIGRATION_COUNT);
    database_script(database, stamp);
    return true;
}

// A trial must not eat into the reserve, which is for cancelling and deleting.
void store_try_writing(Store *store) {
    Error error;
    pthread_mutex_lock(&store->writer_lock);
    if ((store->has_reserve || take_reserve(store, &error)) && write_once(store, stamp_version, NULL, &error))
        store->health = WRITABLE;
    else
        note_failure(store, &error);
    pthread_mutex_unlock(&store->writer_lock);
}

bool store_is_writable(Store *store, Error *error) {
    double since = store->writing_since;
    if (since > 0 && clock_monotonic() - since >= HANGING_SECONDS)
        return fail(error, ERROR_IO, "a write to the job database has taken more than %d s", HANGING_SECONDS);
    Health health = store->health;
    if (health == DISK_FULL)
        return fail(error, ERROR_DISK_FULL, "the disk of the data folder is full");
    return health == WRITABLE || fail(error, ERROR_IO, "the job database cannot be written");
}

static bool migrate(Database *database, void *context, Error *error) {
    const Store *store = context;
    SqlRow *row = database_query(database, "PRAGMA user_version");
    int64_t version = row_integer_or(row, 0);
    if (row)
        database_next(database, row); // an open statement would keep a migration from dropping a table
    if (version < 0 || version > MIGRATION_COUNT)
        return fail(error, ERROR_CONFLICT,
                    "the database in %s has schema version %lld, but this Lockstep knows only up to %d: use a newer "
                    "Lockstep or another data folder",
                    store->folder.text, (long long)version, MIGRATION_COUNT);
    for (int next = (int)version; next < MIGRATION_COUNT; next++)
        database_script(database, MIGRATIONS[next]);
    return version == MIGRATION_COUNT || stamp_version(database, NULL, error);
}

static bool claim_folder(Store *store, const char *folder, Error *error) {
    if (!folder_create_private(folder, error))
        return false;
    if (!realpath(folder, store->folder.text))
        return fail_errno(error, ERROR_IO, "cannot resolve %s", folder);
    if (strlen(store->folder.text) + LONGEST_INNER_PATH >= PATH_MAX)
        return fail(error, ERROR_IO, "the path of the data folder is too long");
    Path lock = store_path(store, "lock");
    if ((store->folder_lock = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) < 0)
        return fail_errno(error, ERROR_IO, "cannot open %s", lock.text);
    if (flock(store->folder_lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return fail(error, ERROR_CONFLICT, "another Lockstep server is using the data folder %s", store->folder.text);
    return fail_errno(error, ERROR_IO, "cannot lock %s", lock.text);
}

static bool refuse_orphan(void *context, const char *folder, const char *name, Error *error) {
    return fail(error, ERROR_CONFLICT,
                "the database %s is missing or empty, but %s/%s belongs to one: put the database back or mount its "
                "disk, or use another data folder",
                (const char *)context, folder, name);
}

// A new database would know none of the jobs and uploads, and would stand in the way of the real one.
static bool check_database_is_there(const Store *store, Error *error) {
    Path path = store_path(store, "lockstep.db");
    struct stat status = {0};
    if (stat(path.text, &status) != 0 && errno != ENOENT)
        return fail_errno(error, ERROR_IO, "cannot look at %s", path.text);
    return status.st_size > 0 || (folder_visit(store_path(store, "jobs").text, refuse_orphan, path.text, error) &&
                                  folder_visit(store_path(store, "files").text, refuse_orphan, path.text, error));
}

static bool open_database(Store *store, Error *error) {
    do
        store->writer = database_open(store_path(store, "lockstep.db").text, true, error);
    while (!store->writer && error->code == ERROR_DISK_FULL && release_reserve(store));
    return store->writer && store_write(store, migrate, store, error);
}

static bool create_folders(const Store *store, Error *error) {
    static const char *const FOLDERS[] = {"jobs", "files", "cache", "trash"};
    for (size_t i = 0; i < COUNT_OF(FOLDERS); i++)
        if (!folder_create(store_path(store, "%s", FOLDERS[i]).text, error))
            return false;
    return true;
}

bool store_link_database(const char *folder, const char *database_folder, Error *error) {
    Path local, target, link, current = {0};
    if (!folder_create_private(folder, error) || !folder_create_private(database_folder, error))
        return false;
    if (!realpath(database_folder, local.text))
        return fail_errno(error, ERROR_IO, "cannot resolve %s", database_folder);
    if (!path_format(&target, error, "%s/lockstep.db", local.text) ||
        !path_format(&link, error, "%s/lockstep.db", folder))
        return false;
    if (readlink(link.text, current.text, sizeof current.text - 1) < 0 && errno != ENOENT && errno != EINVAL)
        return fail_errno(error, ERROR_IO, "cannot look at %s", link.text);
    if (strcmp(current.text, target.text) == 0)
        return true;
    PathKind kind;
    if (!path_inspect(target.text, &kind, error))
        return false;
    if (kind != PATH_ABSENT)
        return fail(error, ERROR_INVALID_REQUEST, "%s is not the database of the data folder %s", target.text, folder);
    if (symlink(target.text, link.text) == 0)
        return true;
    if (errno == EEXIST)
        return fail(error, ERROR_INVALID_REQUEST, "%s already has a database: move it to %s and leave a symbolic link",
                    folder, target.text);
    return fail_errno(error, ERROR_IO, "cannot create %s", link.text);
}

Store *store_open(const char *folder, Error *error) {
    Store *store = malloc(sizeof *store);
    if (!store) {
        fail_memory(error);
        return NULL;
    }
    *store =
        (Store){.folder_lock = -1, .writer_lock = PTHREAD_MUTEX_INITIALIZER, .readers_lock = PTHREAD_MUTEX_INITIALIZER};
    if (claim_folder(store, folder, error) && create_folders(store, error) && check_database_is_there(store, error) &&
        open_database(store, error) && folder_sync(store->folder.text, error))
        return store;
    store_close(store);
    return NULL;
}

void store_close(Store *store) {
    if (!store)
        return;
    while (store->idle_count)
        database_close(store->idle_readers[--store->idle_count]);
    database_close(store->writer);
    if (store->folder_lock >= 0)
        close(store->folder_lock);
    free(store);
}

bool resource_id_create(const char *prefix, int digits, ResourceId *id, Error *error) {
    unsigned char random[sizeof id->text];
    if (getrandom(random, sizeof random, 0) != (ssize_t)sizeof random)
        return fail_errno(error, ERROR_INTERNAL, "cannot get random bytes for an id");
    *id = resource_id(prefix);
    for (size_t i = strlen(id->text); digits > 0 && i + 1 < sizeof id->text; i++, digits--)
        id->text[i] = "0123456789abcdef"[random[i] % 16];
    return true;
}

ResourceId resource_id(const char *text) {
    ResourceId id = {0};
    memcpy(id.text, text, strnlen(text, sizeof id.text - 1));
    return id;
}
