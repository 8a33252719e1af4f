#include "jobs/checkpoints.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/internal.h"
#include "jobs/references.h"
#include "runtime/common/base/arithmetic.h"

// The members of the status that going back restores.
static const char *const RESTORED[] = {"progress", "last_evaluation", "best_evaluation"};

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

static void forget_doomed(Jobs *jobs, Job *job) {
    size_t kept = 0;
    for (size_t i = 0; i < job->saved_count; i++)
        if (job->saved[i].doomed)
            free(job->saved[i].snapshot);
        else
            job->saved[kept++] = job->saved[i];
    job->saved_count = kept;
    job_touch(jobs, job);
}

enum { PRUNED_ID = 1, PRUNED_JOB, PRUNED_STEP, PRUNED_RECORD, PRUNED_RECOVERY, PRUNED_SNAPSHOT };

// A checkpoint that the database kept returns to its job, and the next pruning tries again.
static void finish_pruning(Jobs *jobs, const SqlValue *values) {
    int64_t step = values[PRUNED_STEP].integer;
    if (store_finds(jobs->store, "SELECT 1 FROM checkpoints WHERE job = ? AND step = ?", values[PRUNED_JOB],
                    values[PRUNED_STEP]) == ANSWER_NO) {
        janitor_discard(jobs->janitor, store_checkpoint_path(jobs->store, values[PRUNED_ID].text, step).text);
        return;
    }
    pthread_mutex_lock(&jobs->lock);
    Job *job = job_load_number(jobs, values[PRUNED_JOB].integer, &(Error){0});
    if (job && !checkpoint_find(job, step))
        jobs->journal.incomplete |= !insert(job, (SavedStep){.step = step,
                                                             .record = values[PRUNED_RECORD].integer,
                                                             .recovery = values[PRUNED_RECOVERY].integer,
                                                             .snapshot = strdup(values[PRUNED_SNAPSHOT].text)});
    pthread_mutex_unlock(&jobs->lock);
}

// Submissions go straight to the database, so only the transaction that deletes can tell whether one names a step.
void checkpoints_prune(Jobs *jobs, Job *job) {
    RetentionPolicy policy = {.limit = json_integer(json_get(job->spec, "args"), "save_total_limit", 0),
                              .best_step = job->best_step,
                              .succeeded = job->state == JOB_SUCCEEDED};
    if (!retention_mark(job->saved, job->saved_count, &policy))
        return;
    SqlValue id = sql_text(job->id.text), number = sql_integer(job->ticket.job);
    for (const SavedStep *saved = job->saved; saved < job->saved + job->saved_count; saved++) {
        if (!saved->doomed)
            continue;
        SqlValue step = sql_integer(saved->step);
        journal_write(jobs,
                      "DELETE FROM checkpoints WHERE job = ?4 AND step = ?2 AND NOT EXISTS (" REFERENCE_READERS ")", id,
                      step, step, number);
        journal_after(jobs, finish_pruning, id, number, step, sql_integer(saved->record), sql_integer(saved->recovery),
                      sql_text(saved->snapshot));
    }
    forget_doomed(jobs, job);
}

// The caller frees it. NULL when out of memory.
static char *take_snapshot(const Job *job) {
    Buffer text = {0};
    buffer_printf(&text, "{\"best_step\":%lld", (long long)job->best_step);
    for (size_t i = 0; i < COUNT_OF(RESTORED); i++) {
        buffer_printf(&text, ",\"%s\":", RESTORED[i]);
        json_print(&text, json_get(job->status, RESTORED[i]));
    }
    buffer_append_text(&text, "}");
    if (text.failed)
        buffer_free(&text);
    return text.data;
}

static int64_t add_event(Jobs *jobs, Job *job, int64_t step, int64_t bytes, bool recovery) {
    char message[80];
    snprintf(message, sizeof message, "Saved a %scheckpoint at step %lld.", recovery ? "recovery " : "",
             (long long)step);
    cJSON *data = cJSON_CreateObject();
    cJSON_AddNumberToObject(data, "step", (double)step);
    cJSON_AddStringToObject(data, "path", store_checkpoint_path(jobs->store, job->id.text, step).text);
    cJSON_AddNumberToObject(data, "bytes", (double)bytes);
    cJSON_AddBoolToObject(data, "recovery", recovery);
    cJSON_AddBoolToObject(data, "best", step == job->best_step);
    // One record serves as a checkpoint, with these members, and as an event, with them as its data.
    cJSON *record = cJSON_Duplicate(data, true);
    cJSON_AddStringToObject(record, "message", message);
    json_set(record, "data", data);
    int64_t id = job_add_record(jobs, job, RECORD_CHECKPOINT, "checkpoint", record, NULL);
    cJSON_Delete(record);
    return id;
}

void checkpoint_add(Jobs *jobs, Job *job, const cJSON *report) {
    int64_t step = json_integer(report, "step", 0);
    bool recovery = json_bool(report, "recovery", false);
    job->best_step = json_integer(report, "best_step", NO_STEP);
    SavedStep *saved = checkpoint_find(job, step);
    if (saved) {
        saved->recovery &= recovery; // its files are as they were, and so is what going back to it restores
    } else if ((saved = insert(job, (SavedStep){.step = step, .recovery = recovery, .snapshot = take_snapshot(job)}))) {
        saved->record = add_event(jobs, job, step, json_integer(report, "bytes", 0), recovery);
    } else {
        jobs->journal.incomplete = true;
        return;
    }
    journal_write(jobs, "REPLACE INTO checkpoints (job, step, record, recovery, snapshot) VALUES (?, ?, ?, ?, ?)",
                  sql_integer(job->ticket.job), sql_integer(step), sql_integer(saved->record),
                  sql_integer(saved->recovery), sql_text(saved->snapshot));
    job_touch(jobs, job);
    checkpoints_prune(jobs, job);
}

// `saved` is NULL for the very beginning.
static void restore_status(Jobs *jobs, Job *job, const SavedStep *saved) {
    cJSON *snapshot = saved ? cJSON_Parse(saved->snapshot) : NULL;
    jobs->journal.incomplete |= saved && !snapshot;
    job->best_step = json_integer(snapshot, "best_step", NO_STEP);
    for (size_t i = 0; i < COUNT_OF(RESTORED); i++) {
        cJSON *member = cJSON_DetachItemFromObjectCaseSensitive(snapshot, RESTORED[i]);
        job_set(jobs, job, RESTORED[i], member ? member : cJSON_CreateNull());
    }
    if (!saved)
        job_set_progress(jobs, job, NULL, -1);
    cJSON_Delete(snapshot);
}

// Rank 0 passed over those after `step`. Their folders stay until the job has saved those steps anew, or later ones.
static void forget_damaged(Jobs *jobs, Job *job, int64_t step) {
    for (SavedStep *saved = job->saved; saved < job->saved + job->saved_count; saved++) {
        if (!(saved->doomed = saved->step > step))
            continue;
        journal_write(jobs, "DELETE FROM checkpoints WHERE job = ? AND step = ?", sql_integer(job->ticket.job),
                      sql_integer(saved->step));
        Path path = store_checkpoint_path(jobs->store, job->id.text, saved->step);
        cJSON *data = cJSON_CreateObject();
        cJSON_AddStringToObject(data, "path", path.text);
        cJSON_AddNumberToObject(data, "damaged_step", (double)saved->step);
        cJSON_AddNumberToObject(data, "step", (double)step);
        job_add_event(jobs, job, "notice", data, "The checkpoint of step %lld is damaged; falling back to step %lld.",
                      (long long)saved->step, (long long)step);
    }
    forget_doomed(jobs, job);
}

bool checkpoint_go_back(Jobs *jobs, Job *job, const cJSON *report, Error *error) {
    int64_t step = json_integer(report, "step", NO_STEP), reached = job_step(job);
    const SavedStep *saved = step ? checkpoint_find(job, step) : NULL;
    if (step && !saved)
        return fail(error, ERROR_INTERNAL, "it resumed from step %lld, which was not offered", (long long)step);
    int64_t last_kept = saved ? saved->record : 0;
    bool drops_results = job->notes.last_result > last_kept;
    if (drops_results)
        journal_write(jobs, "DELETE FROM records WHERE job = ? AND id > ? AND +kind IN (1, 2)",
                      sql_integer(job->ticket.job), sql_integer(last_kept));
    job->notes.last_result = min_i64(job->notes.last_result, last_kept);
    restore_status(jobs, job, saved);
    forget_damaged(jobs, job, step);
    if (drops_results || job->notes.owes_restart_event) {
        cJSON *data = cJSON_CreateObject();
        cJSON_AddNumberToObject(data, "step", (double)step);
        cJSON_AddNumberToObject(data, "reached_step", (double)reached);
        if (step)
            job_add_event(jobs, job, "restarted", data, "Restarted from the checkpoint of step %lld.", (long long)step);
        else
            job_add_event(jobs, job, "restarted", data, "Restarted from the beginning.");
    }
    job->notes.owes_restart_event = false;
    return true;
}
