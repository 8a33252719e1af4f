// Changes on their way to the database. They are committed in order, in batches, by a thread of their own, so a job
// may report a thousand steps a second and a slow disk delays no supervision. Invariants:
//   1. What is added under one hold of the owner's lock is committed together.
//   2. A batch that fails is kept and tried again, so the database is always a prefix of what happened.
//   3. Records are served only from the database, so an id that was seen is on disk and is never reused.
// All calls but start and stop need that lock.
#pragma once

#include <pthread.h>

#include "jobs/store/janitor.h"

// Whoever keeps in memory what the journal stores. Its functions are called with its lock held.
typedef struct {
    pthread_mutex_t *lock;
    void *context;
    void (*gather)(void *context);                       // its last chance to add to a batch
    void (*settle)(void *context, bool trouble_changed); // a commit has been tried
} JournalOwner;

typedef struct JournalEntry JournalEntry;

typedef struct {
    JournalOwner owner;
    Store *store;
    Janitor *janitor;
    JournalEntry *first, *last;
    size_t count;
    int64_t open_batch, committed_batch;
    int64_t failures;
    Error failure;        // the last one
    double trouble_since; // monotonic; 0 while commits succeed and the disk has room
    bool touched, urgent, stopping, running;
    bool incomplete; // an entry was lost for lack of memory, so nothing more may be committed
    pthread_cond_t work, outcome;
    pthread_t thread;
} Journal;

void journal_init(Journal *journal, JournalOwner owner);
bool journal_start(Journal *journal, Store *store, Janitor *janitor, Error *error);
// Commits what is left, trying for some seconds if need be.
void journal_stop(Journal *journal);

// Work on files that must precede or follow a commit. It runs without the lock, before the batch counts as committed.
// `values[1]` is the first value.
typedef void Effect(Journal *journal, const SqlValue *values);
// Syncs the folder of the job with that id, or for "" the folder of all jobs. A failure is logged.
Effect journal_sync_folder;

// One member is set.
typedef struct {
    const char *sql; // a literal
    Effect *before;  // runs again if the batch is tried again
    Effect *after;
} JournalWork;

// Each copies its SqlValues.
#define journal_write(journal, text, ...) journal_add(journal, (JournalWork){.sql = (text)}, SQL_VALUES(__VA_ARGS__))
#define journal_before(journal, effect, ...)                                                                           \
    journal_add(journal, (JournalWork){.before = (effect)}, SQL_VALUES(__VA_ARGS__))
#define journal_after(journal, effect, ...)                                                                            \
    journal_add(journal, (JournalWork){.after = (effect)}, SQL_VALUES(__VA_ARGS__))
void journal_add(Journal *journal, JournalWork work, const SqlValue *values, size_t count);

// Says that there is something to commit, and returns the batch that it will be in.
int64_t journal_touch(Journal *journal);
// Commits without waiting for more to gather.
void journal_hurry(Journal *journal);
// Waits, releasing the lock, until all changes so far are on disk. After a failure they are still tried again.
bool journal_wait(Journal *journal, Error *error);

// Whether reports should be left unread: too much is waiting, or they would use up a full disk's reserve.
bool journal_is_congested(const Journal *journal);
// The failure that has kept the journal from writing for some seconds, or NULL.
const Error *journal_lasting_failure(const Journal *journal);
