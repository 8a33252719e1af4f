#include "jobs/state/checkpoints.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/state/history.h"
#include "jobs/state/job_text.h"
#include "jobs/state/residence.h"
#include "jobs/state/retention.h"
#include "jobs/store/records.h"
#include "runtime/common/base/arithmetic.h"

SavedStep *checkpoint_find(const Job *job, int64_t step) {
    for (size_t i = job->saved_count; i-- > 0;)
        if (job->saved[i].step == step)
            return &job->saved[i];
    return NULL;
}

static SavedStep *insert(Job *job, SavedStep fresh) {
    SavedStep *saved = fresh.snapshot ? realloc(job->saved, (job->saved_count + 1) * sizeof *saved) : NULL;
    if (!saved) {
        free(fresh.snapshot);
        return NULL;
    }
    job->saved = saved;
    size_t place = job->saved_count++;
    for (; place > 0 && saved[place - 1].step > fresh.step; place--)
        saved[place] = saved[place - 1];
    saved[place] = fresh;
    return &saved[place];
}

static void forget_doomed(Job *job) {
    size_t kept = 0;
    for (size_t i = 0; i < job->saved_count; i++)
        if (job->saved[i].doomed)
            free(job->saved[i].snapshot);
        else
            job->saved[kept++] = job->saved[i];
    job->saved_count = kept;
    job_touch(job);
}

enum { PRUNED_ID = 1, PRUNED_JOB, PRUNED_STEP, PRUNED_RECORD, PRUNED_RECOVERY, PRUNED_SNAPSHOT };

// A checkpoint that the database kept returns to its job, and the next pruning tries again.
static void finish_pruning(Journal *journal, const SqlValue *values) {
    Ledger *ledger = journal->owner.context;
    int64_t number = values[PRUNED_JOB].integer, step = values[PRUNED_STEP].integer;
    if (checkpoint_row_exists(ledger->store, number, step) == ANSWER_NO) {
        janitor_discard(ledger->janitor, store_checkpoint_path(ledger->store, values[PRUNED_ID].text, step).text);
        return;
    }
    pthread_mutex_lock(&ledger->lock);
    Job *job = job_load_number(ledger, number, &(Error){0});
    if (job && !checkpoint_find(job, step))
        job_require(job, insert(job, (SavedStep){.step = step,
                                                 .record = values[PRUNED_RECORD].integer,
                                                 .recovery = values[PRUNED_RECOVERY].integer,
                                                 .snapshot = strdup(values[PRUNED_SNAPSHOT].text)}));
    pthread_mutex_unlock(&ledger->lock);
}

void checkpoints_prune(Job *job) {
    RetentionPolicy policy = {.limit = job->spec.args.save_total_limit,
                              .best_step = job->best_step,
                              .succeeded = job->state == JOB_SUCCEEDED};
    if (!retention_mark(job->saved, job->saved_count, &policy))
        return;
    Journal *journal = &job->ledger->journal;
    for (const SavedStep *saved = job->saved; saved < job->saved + job->saved_count; saved++) {
        if (!saved->doomed)
            continue;
        checkpoint_row_delete_if_unused(journal, job->ticket.job, job->id.text, saved->step);
        journal_after(journal, finish_pruning, sql_text(job->id.text), sql_integer(job->ticket.job),
                      sql_integer(saved->step), sql_integer(saved->record), sql_integer(saved->recovery),
                      sql_text(saved->snapshot));
    }
    forget_doomed(job);
}

static void add_event(Job *job, const SavedStep *saved, const cJSON *report) {
    int64_t step = saved->step;
    char message[80];
    snprintf(message, sizeof message, "Saved a %scheckpoint at step %lld.", saved->recovery ? "recovery " : "",
             (long long)step);
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "step", (double)step);
    cJSON_AddStringToObject(data, "path", store_checkpoint_path(job->ledger->store, job->id.text, step).text);
    cJSON_AddNumberToObject(data, "bytes", (double)json_integer(report, "bytes", 0));
    cJSON_AddBoolToObject(data, "recovery", saved->recovery);
    cJSON_AddBoolToObject(data, "best", step == json_integer(report, "best_step", NO_STEP));
    // One record serves as a checkpoint, with these members, and as an event, with them as its data.
    cJSON *record = cJSON_Duplicate(data, true);
    cJSON_AddStringToObject(record, "message", message);
    json_set(record, "data", data);
    job_add_record(job, RECORD_CHECKPOINT, "checkpoint", record);
    cJSON_Delete(record);
}

SavedStep checkpoint_mark(const Job *job, const cJSON *report) {
    return (SavedStep){.step = json_integer(report, "step", NO_STEP),
                       .recovery = json_bool(report, "recovery", false),
                       .snapshot = job_take_snapshot(job, json_integer(report, "best_step", NO_STEP))};
}

// Its files are as they were, and so is what going back to it restores.
void checkpoint_confirm(Job *job, SavedStep *saved, const cJSON *report) {
    job->best_step = json_integer(report, "best_step", NO_STEP);
    saved->recovery &= json_bool(report, "recovery", false);
    checkpoint_row_write(&job->ledger->journal, job->ticket.job, saved);
    job_touch(job);
    checkpoints_prune(job);
}

void checkpoint_add(Job *job, SavedStep mark, const cJSON *report) {
    SavedStep *saved = insert(job, mark);
    job_require(job, saved);
    if (!saved)
        return;
    add_event(job, saved, report);
    saved->record = job->notes.last_record;
    checkpoint_confirm(job, saved, report);
}

// Rank 0 passed over those after `step`. Their folders stay until the job has saved those steps anew, or later ones.
static void forget_damaged(Job *job, int64_t step) {
    for (SavedStep *saved = job->saved; saved < job->saved + job->saved_count; saved++) {
        if (!(saved->doomed = saved->step > step))
            continue;
        checkpoint_row_delete(&job->ledger->journal, job->ticket.job, saved->step);
        Path path = store_checkpoint_path(job->ledger->store, job->id.text, saved->step);
        cJSON *data = cJSON_CreateObject();
        cJSON_AddStringToObject(data, "path", path.text);
        cJSON_AddNumberToObject(data, "damaged_step", (double)saved->step);
        cJSON_AddNumberToObject(data, "step", (double)step);
        job_add_event(job, "notice", data, "The checkpoint of step %lld is damaged; falling back to step %lld.",
                      (long long)saved->step, (long long)step);
    }
    forget_doomed(job);
}

bool checkpoint_go_back(Job *job, const cJSON *report, Error *error) {
    int64_t step = json_integer(report, "step", NO_STEP), reached = job->status.progress.step;
    const SavedStep *saved = step ? checkpoint_find(job, step) : NULL;
    if (step && !saved)
        return fail(error, ERROR_INTERNAL, "it resumed from step %lld, which was not offered", (long long)step);
    int64_t last_kept = saved ? saved->record : 0;
    // Later steps may have been recorded before the checkpoint was, and its own step's evaluation after it.
    bool drops_results = reached > step || job->notes.last_result > last_kept;
    if (drops_results)
        records_drop_after(&job->ledger->journal, job->ticket.job, step, last_kept);
    job->notes.last_result = min_i64(job->notes.last_result, last_kept);
    job_restore_snapshot(job, saved ? saved->snapshot : NULL);
    forget_damaged(job, step);
    if (step)
        job_note_restart(job, step, reached, drops_results, "Restarted from the checkpoint of step %lld.",
                         (long long)step);
    else
        job_note_restart(job, step, reached, drops_results, "Restarted from the beginning.");
    return true;
}
