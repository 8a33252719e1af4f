#include "jobs/store/journal.h"

#include <stdlib.h>
#include <string.h>

#include "jobs/common/threads.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/log.h"

static const double GATHER_SECONDS = 0.05, RETRY_SECONDS = 0.5, LASTING_SECONDS = 3;
enum { CONGESTED_ENTRIES = 100000 };

struct JournalEntry {
    JournalEntry *next;
    JournalWork work;
    size_t count;
    SqlValue values[]; // then their texts
};

void journal_init(Journal *journal, JournalOwner owner) {
    *journal = (Journal){
        .owner = owner, .open_batch = 1, .work = PTHREAD_COND_INITIALIZER, .outcome = PTHREAD_COND_INITIALIZER};
}

void journal_sync_folder(Journal *journal, const SqlValue *values) {
    Error error;
    if (!folder_sync(store_path(journal->store, "jobs/%s", values[1].text).text, &error))
        log_line("%s", error.message);
}

void journal_add(Journal *journal, JournalWork work, const SqlValue *values, size_t count) {
    journal_touch(journal);
    size_t size = sizeof(JournalEntry) + count * sizeof *values;
    for (size_t i = 0; i < count; i++)
        size += values[i].text ? strlen(values[i].text) + 1 : 0;
    JournalEntry *entry = malloc(size);
    if (!entry) {
        journal->incomplete = true;
        return;
    }
    *entry = (JournalEntry){.work = work, .count = count};
    char *text = (char *)(entry->values + count);
    for (size_t i = 0; i < count; i++) {
        entry->values[i] = values[i];
        if (values[i].text) {
            entry->values[i].text = text;
            text = stpcpy(text, values[i].text) + 1;
        }
    }
    *(journal->last ? &journal->last->next : &journal->first) = entry;
    journal->last = entry;
    journal->count++;
}

int64_t journal_touch(Journal *journal) {
    if (!journal->touched)
        pthread_cond_signal(&journal->work);
    journal->touched = true;
    return journal->open_batch;
}

void journal_hurry(Journal *journal) {
    journal->urgent = true;
    pthread_cond_signal(&journal->work);
}

bool journal_wait(Journal *journal, Error *error) {
    int64_t batch = journal_touch(journal), failures = journal->failures;
    journal_hurry(journal);
    while (journal->committed_batch < batch && journal->failures == failures)
        pthread_cond_wait(&journal->outcome, journal->owner.lock);
    if (journal->committed_batch >= batch)
        return true;
    return fail(error, journal->failure.code, "the change has taken effect but is not yet on disk: %s",
                journal->failure.message);
}

bool journal_is_congested(const Journal *journal) {
    return journal->count > CONGESTED_ENTRIES || journal->trouble_since > 0;
}

const Error *journal_lasting_failure(const Journal *journal) {
    bool lasting = journal->trouble_since > 0 && clock_monotonic() - journal->trouble_since >= LASTING_SECONDS;
    return lasting ? &journal->failure : NULL;
}

static void free_entries(JournalEntry *entry) {
    for (JournalEntry *next; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
}

static bool write_entries(Database *database, void *context, Error *error) {
    (void)error;
    for (const JournalEntry *entry = context; entry; entry = entry->next)
        if (entry->work.sql)
            database_query_values(database, entry->work.sql, entry->values, entry->count);
    return true;
}

static bool apply(Journal *journal, JournalEntry *entries, Error *error) {
    for (const JournalEntry *entry = entries; entry; entry = entry->next)
        if (entry->work.before)
            entry->work.before(journal, entry->values);
    if (!store_write(journal->store, write_entries, entries, error))
        return false;
    for (const JournalEntry *entry = entries; entry; entry = entry->next)
        if (entry->work.after)
            entry->work.after(journal, entry->values);
    free_entries(entries);
    return true;
}

static void put_back(Journal *journal, JournalEntry *first, JournalEntry *last, size_t count) {
    if (!last)
        return;
    last->next = journal->first;
    journal->first = first;
    journal->last = journal->last ? journal->last : last;
    journal->count += count;
}

// Releases the lock while it writes.
static bool commit(Journal *journal, Error *error) {
    journal->owner.gather(journal->owner.context);
    JournalEntry *first = journal->first, *last = journal->last;
    size_t count = journal->count;
    int64_t batch = journal->open_batch++;
    bool incomplete = journal->incomplete;
    journal->first = journal->last = NULL;
    journal->count = 0;
    journal->touched = journal->urgent = false;
    pthread_mutex_unlock(journal->owner.lock);
    bool written = incomplete ? fail(error, ERROR_OUT_OF_MEMORY, "the server ran out of memory and must be restarted")
                              : apply(journal, first, error);
    pthread_mutex_lock(journal->owner.lock);
    if (written) {
        journal->committed_batch = batch;
    } else {
        put_back(journal, first, last, count);
        journal->touched = true;
        journal->failures++;
    }
    return written;
}

static bool check_room(Journal *journal, Error *error) {
    pthread_mutex_unlock(journal->owner.lock);
    bool has_room = store_has_room(journal->store, error);
    pthread_mutex_lock(journal->owner.lock);
    return has_room;
}

// `failure` is NULL when all is well. Returns whether that is news.
static bool set_trouble(Journal *journal, const Error *failure) {
    if (failure)
        journal->failure = *failure;
    if ((journal->trouble_since > 0) == (failure != NULL))
        return false;
    journal->trouble_since = failure ? clock_monotonic() : 0;
    if (failure)
        log_line("%s; no job starts until that is mended", failure->message);
    else
        log_line("the data folder can be written again");
    return true;
}

static void await_work(Journal *journal, double last_start) {
    bool troubled = journal->trouble_since > 0;
    while (!journal->urgent && (troubled || !journal->stopping)) {
        double rest = last_start + (troubled ? RETRY_SECONDS : GATHER_SECONDS) - clock_monotonic();
        if (!troubled && !journal->touched)
            pthread_cond_wait(&journal->work, journal->owner.lock);
        else if (rest > 0)
            condition_wait_for(&journal->work, journal->owner.lock, rest);
        else
            return;
    }
}

static void *run_journal(void *argument) {
    Journal *journal = argument;
    pthread_mutex_lock(journal->owner.lock);
    for (;;) {
        bool stopping = journal->stopping;
        double start = clock_monotonic();
        Error error;
        bool committed = commit(journal, &error);
        bool trouble_changed = set_trouble(journal, committed && check_room(journal, &error) ? NULL : &error);
        journal->owner.settle(journal->owner.context, trouble_changed);
        pthread_cond_broadcast(&journal->outcome);
        if (stopping && (committed || journal_lasting_failure(journal)))
            break;
        await_work(journal, start);
    }
    pthread_mutex_unlock(journal->owner.lock);
    return NULL;
}

bool journal_start(Journal *journal, Store *store, Janitor *janitor, Error *error) {
    journal->store = store;
    journal->janitor = janitor;
    return journal->running = thread_start(&journal->thread, "journal", run_journal, journal, error);
}

void journal_stop(Journal *journal) {
    pthread_mutex_lock(journal->owner.lock);
    journal->stopping = true;
    pthread_cond_signal(&journal->work);
    pthread_mutex_unlock(journal->owner.lock);
    if (journal->running)
        pthread_join(journal->thread, NULL);
    free_entries(journal->first);
}
