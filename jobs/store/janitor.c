#include "jobs/store/janitor.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/common/threads.h"
#include "jobs/store/references.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

enum { ROUND_SECONDS = 60, RECORDS_AT_ONCE = 2000 };
static const double BREATH_SECONDS = 0.002, CHECK_SECONDS = 1;

struct Janitor {
    Store *store;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t work;
    bool wanted, stopping;
    bool check_wanted;
    double check_asked_at;
};

static bool remove_now(const char *path) {
    Error error;
    if (folder_remove(path, &error))
        return true;
    log_line("%s", error.message);
    return false;
}

bool janitor_discard(Janitor *janitor, const char *path) {
    ResourceId name;
    bool gone = (resource_id_create("", 24, &name, &(Error){0}) &&
                 rename(path, store_path(janitor->store, "trash/%s", name.text).text) == 0) ||
                remove_now(path); // a full disk may refuse even a rename
    pthread_mutex_lock(&janitor->lock);
    janitor->wanted |= gone;
    pthread_cond_signal(&janitor->work);
    pthread_mutex_unlock(&janitor->lock);
    return gone;
}

void janitor_check_store(Janitor *janitor) {
    pthread_mutex_lock(&janitor->lock);
    if (clock_monotonic() - janitor->check_asked_at >= CHECK_SECONDS) {
        janitor->check_asked_at = clock_monotonic();
        janitor->wanted = janitor->check_wanted = true;
        pthread_cond_signal(&janitor->work);
    }
    pthread_mutex_unlock(&janitor->lock);
}

static bool remove_trash(void *store, const char *folder, const char *name, Error *error) {
    (void)folder, (void)error;
    remove_now(store_path(store, "trash/%s", name).text);
    return true;
}

static void empty_trash(Store *store) {
    folder_visit(store_path(store, "trash").text, remove_trash, store, &(Error){0});
}

// Each of these does a little. The row that says what to remove goes only after that has, so nothing is orphaned.
typedef struct {
    Janitor *janitor;
    bool advanced;
} Chore;

static bool purge_deleted_job(Database *database, void *context, Error *error) {
    (void)error;
    Chore *chore = context;
    SqlRow *job = database_query(database, "SELECT number, id FROM deleted_jobs LIMIT 1");
    if (!job)
        return true;
    SqlValue number = sql_integer(row_integer(job, 0));
    Path folder = store_path(chore->janitor->store, "jobs/%s", row_text(job, 1));
    SqlRow *oldest = database_query(database, "SELECT id FROM records WHERE job = ? ORDER BY id LIMIT 1", number);
    chore->advanced = oldest || janitor_discard(chore->janitor, folder.text);
    if (oldest)
        database_query(database, "DELETE FROM records WHERE job = ? AND id < ?", number,
                       sql_integer(row_integer(oldest, 0) + RECORDS_AT_ONCE));
    else if (chore->advanced)
        database_query(database, "DELETE FROM deleted_jobs WHERE number = ?", number);
    return true;
}

static bool expire_upload(Database *database, void *context, Error *error) {
    Chore *chore = context;
    SqlRow *file = database_query(database, "SELECT id FROM files WHERE expires_at <= ?", sql_integer(time(NULL)));
    while (file && !reference_is_free(database, row_text(file, 0), NO_STEP, error))
        file = database_next(database, file);
    if (!file)
        return true;
    ResourceId id = resource_id(row_text(file, 0));
    chore->advanced = janitor_discard(chore->janitor, store_path(chore->janitor->store, "files/%s", id.text).text);
    if (chore->advanced)
        database_query(database, "DELETE FROM files WHERE id = ?", sql_text(id.text));
    return true;
}

// Returns whether there may be more of it. After a failure the next round tries again.
static bool do_chore(Janitor *janitor, Transaction *work) {
    Chore chore = {.janitor = janitor};
    return store_write(janitor->store, work, &chore, &(Error){0}) && chore.advanced;
}

typedef struct {
    Store *store;
    const char *known; // SQL that has a row for a name that the database knows
    int64_t strangers;
} Census;

static bool count_stranger(void *context, const char *folder, const char *name, Error *error) {
    (void)folder, (void)error;
    Census *census = context;
    census->strangers += fnmatch("*" UPLOAD_DRAFT, name, 0) != 0 &&
                         store_finds(census->store, census->known, sql_text(name)) == ANSWER_NO;
    return true;
}

static void report_strangers(Store *store, const char *name, const char *known) {
    Census census = {store, known, 0};
    Path folder = store_path(store, "%s", name);
    if (folder_visit(folder.text, count_stranger, &census, &(Error){0}) && census.strangers)
        log_line("the database does not know %lld of the entries of %s, which are left alone; is it an older copy?",
                 (long long)census.strangers, folder.text);
}

static void *run_janitor(void *argument) {
    Janitor *janitor = argument;
    Store *store = janitor->store;
    report_strangers(store, "files", "SELECT 1 FROM files WHERE id = ?");
    report_strangers(store, "jobs",
                     "SELECT 1 FROM jobs WHERE id = ?1 UNION ALL SELECT 1 FROM deleted_jobs WHERE id = ?1");
    pthread_mutex_lock(&janitor->lock);
    while (!janitor->stopping) {
        bool checks = janitor->check_wanted;
        janitor->wanted = janitor->check_wanted = false;
        pthread_mutex_unlock(&janitor->lock);
        empty_trash(store);
        if (checks || !store_is_writable(store, &(Error){0}))
            store_try_writing(store);
        bool more = do_chore(janitor, purge_deleted_job) || do_chore(janitor, expire_upload);
        double rest = more ? BREATH_SECONDS : store_is_writable(store, &(Error){0}) ? ROUND_SECONDS : CHECK_SECONDS;
        pthread_mutex_lock(&janitor->lock);
        // Between pieces it pauses, so that other writers get their turn.
        if ((more || !janitor->wanted) && !janitor->stopping)
            condition_wait_for(&janitor->work, &janitor->lock, rest);
    }
    pthread_mutex_unlock(&janitor->lock);
    empty_trash(store);
    return NULL;
}

static bool discard_draft(void *context, const char *folder, const char *name, Error *error) {
    (void)folder, (void)error;
    Janitor *janitor = context;
    if (fnmatch("*" UPLOAD_DRAFT, name, 0) == 0)
        janitor_discard(janitor, store_path(janitor->store, "files/%s", name).text);
    return true;
}

Janitor *janitor_start(Store *store, Error *error) {
    Janitor *janitor = malloc(sizeof *janitor);
    if (!janitor) {
        fail_memory(error);
        return NULL;
    }
    *janitor = (Janitor){.store = store, .lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};
    // Uploads that a crash cut short.
    folder_visit(store_path(store, "files").text, discard_draft, janitor, &(Error){0});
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
