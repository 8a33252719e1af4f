#include "jobs/janitor.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/internal.h"
#include "jobs/references.h"
#include "runtime/base/log.h"

enum { ROUND_SECONDS = 60, RECORDS_AT_ONCE = 2000 };
static const double BREATH_SECONDS = 0.002;

struct Janitor {
    Store *store;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t work;
    bool wanted, stopping;
};

static void remove_now(const char *path) {
    Error error;
    if (!folder_remove(path, &error))
        log_line("%s", error.message);
}

void janitor_discard(Janitor *janitor, const char *path) {
    ResourceId name;
    Error ignored;
    if (!resource_id_create("", 24, &name, &ignored) ||
        rename(path, store_path(janitor->store, "trash/%s", name.text).text) != 0)
        remove_now(path); // a full disk may refuse even a rename
    pthread_mutex_lock(&janitor->lock);
    janitor->wanted = true;
    pthread_cond_signal(&janitor->work);
    pthread_mutex_unlock(&janitor->lock);
}

static const char *next_name(DIR *folder) {
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}

// False also when the database cannot say.
static bool is_unrecorded(Store *store, const char *sql, int64_t owner, const char *name) {
    Error ignored;
    Database *database = store_begin_read(store, &ignored);
    return database && store_end_read(store, database,
                                      !database_query(database, sql, sql_integer(owner), sql_text(name)), &ignored);
}

void janitor_sweep(Janitor *janitor, const char *folder, const char *sql, int64_t owner) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    Path path;
    Error ignored;
    for (const char *name; (name = next_name(listing));)
        if (is_unrecorded(janitor->store, sql, owner, name) && path_format(&path, &ignored, "%s/%s", folder, name))
            janitor_discard(janitor, path.text);
    closedir(listing);
}

static void empty_trash(const Store *store) {
    DIR *listing = opendir(store_path(store, "trash").text);
    if (!listing)
        return;
    for (const char *name; (name = next_name(listing));)
        remove_now(store_path(store, "trash/%s", name).text);
    closedir(listing);
}

// Each of these does a little, and names what should then be removed from the data folder.
typedef struct {
    bool found;
    char leftover[64];
} Chore;

static bool purge_deleted_job(Database *database, void *context, Error *error) {
    (void)error;
    Chore *chore = context;
    Row *job = database_query(database, "SELECT number, id FROM deleted_jobs LIMIT 1");
    if (!(chore->found = job))
        return true;
    SqlValue number = sql_integer(row_integer(job, 0));
    snprintf(chore->leftover, sizeof chore->leftover, "jobs/%s", row_text(job, 1));
    Row *oldest = database_query(database, "SELECT id FROM records WHERE job = ? ORDER BY id LIMIT 1", number);
    if (oldest)
        database_query(database, "DELETE FROM records WHERE job = ? AND id < ?", number,
                       sql_integer(row_integer(oldest, 0) + RECORDS_AT_ONCE));
    else
        database_query(database, "DELETE FROM deleted_jobs WHERE number = ?", number);
    return true;
}

static bool expire_upload(Database *database, void *context, Error *error) {
    Chore *chore = context;
    Row *file = database_query(database, "SELECT id FROM files WHERE expires_at <= ?", sql_integer(time(NULL)));
    while (file && !reference_is_free(database, row_text(file, 0), NO_STEP, NO_STEP, error))
        file = database_next(database, file);
    if (!(chore->found = file))
        return true;
    ResourceId id = resource_id(row_text(file, 0));
    snprintf(chore->leftover, sizeof chore->leftover, "files/%s", id.text);
    database_query(database, "DELETE FROM files WHERE id = ?", sql_text(id.text));
    return true;
}

// Returns whether there may be more of it. After a failure the next round tries again.
static bool do_chore(Store *store, Transaction *work) {
    Chore chore = {0};
    Error ignored;
    if (!store_write(store, work, &chore, &ignored) || !chore.found)
        return false;
    remove_now(store_path(store, "%s", chore.leftover).text);
    return true;
}

static void *run_janitor(void *argument) {
    Janitor *janitor = argument;
    pthread_mutex_lock(&janitor->lock);
    while (!janitor->stopping) {
        janitor->wanted = false;
        pthread_mutex_unlock(&janitor->lock);
        empty_trash(janitor->store);
        bool more = do_chore(janitor->store, purge_deleted_job) || do_chore(janitor->store, expire_upload);
        pthread_mutex_lock(&janitor->lock);
        // Between pieces it pauses, so that other writers get their turn.
        if (!janitor->wanted && !janitor->stopping)
            condition_wait_for(&janitor->work, &janitor->lock, more ? BREATH_SECONDS : ROUND_SECONDS);
    }
    pthread_mutex_unlock(&janitor->lock);
    empty_trash(janitor->store);
    return NULL;
}

Janitor *janitor_start(Store *store, Error *error) {
    Janitor *janitor = malloc(sizeof *janitor);
    if (!janitor) {
        fail_memory(error);
        return NULL;
    }
    *janitor = (Janitor){.store = store, .lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};
    // Uploads that a crash cut short.
    janitor_sweep(janitor, store_path(store, "files").text, "SELECT ?1 FROM files WHERE id = ?2", 0);
    if (thread_start(&janitor->thread, "janitor", run_janitor, janitor, error))
        return janitor;
    free(janitor);
    return NULL;
}

void janitor_stop(Janitor *janitor) {
    if (!janitor)
        return;
    pthread_mutex_lock(&janitor->lock);
    janitor->stopping = true;
    pthread_cond_signal(&janitor->work);
    pthread_mutex_unlock(&janitor->lock);
    pthread_join(janitor->thread, NULL);
    free(janitor);
}
