#include "jobs/checkpoints.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/internal.h"
#include "jobs/references.h"
#include "runtime/base/arithmetic.h"

// The members of the status that going back restores.
static const char *const RESTORED[] = {"progress", "last_evaluation", "best_evaluation"};

SavedStep *checkpoint_find(const Job *job, int64_t step) {
    for (size_t i = job->saved_count; i-- > 0;)
        if (job->saved[i].step == step)
            return &job->saved[i];
    return NULL;
}

static void discard_folder(Jobs *jobs, const SqlValue *values) {
    janitor_discard(jobs->janitor, store_checkpoint_path(jobs->store, values[1].text, values[2].integer).text);
}

static void forget_doomed(Jobs *jobs, Job *job, bool with_folders) {
    size_t kept = 0;
    for (size_t i = 0; i < job->saved_count; i++) {
        SavedStep saved = job->saved[i];
        if (!saved.doomed) {
            job->saved[kept++] = saved;
            continue;
        }
        journal_write(jobs, "DELETE FROM checkpoints WHERE job = ? AND step = ?", sql_integer(job->ticket.job),
                      sql_integer(saved.step));
        if (with_folders)
            journal_after(jobs, discard_folder, sql_text(job->id.text), sql_integer(saved.step));
        free(saved.snapshot);
    }
    job->saved_count = kept;
    job_touch(jobs, job);
}

static bool find_pins(Jobs *jobs, Job *job) {
    Error error;
    Database *database = store_begin_read(jobs->store, &error);
    for (SavedStep *saved = job->saved; database && saved < job->saved + job->saved_count; saved++)
        saved->pinned = saved->doomed && !reference_is_free(database, job->id.text, saved->step, saved->step, &error);
    return database && store_end_read(jobs->store, database, true, &error);
}

void checkpoints_prune(Jobs *jobs, Job *job) {
    RetentionPolicy policy = {.limit = json_integer(json_get(job->spec, "args"), "save_total_limit", 0),
                              .best_step = job->best_step,
                              .succeeded = job->state == JOB_SUCCEEDED};
    for (size_t i = 0; i < job->saved_count; i++)
        job->saved[i].pinned = false;
    if (retention_mark(job->saved, job->saved_count, &policy) && find_pins(jobs, job) &&
        retention_mark(job->saved, job->saved_count, &policy))
        forget_doomed(jobs, job, true);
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

static SavedStep *insert(Job *job, int64_t step) {
    SavedStep *saved = realloc(job->saved, (job->saved_count + 1) * sizeof *saved);
    if (!saved)
        return NULL;
    job->saved = saved;
    size_t place = job->saved_count++;
    for (; place > 0 && saved[place - 1].step > step; place--)
        saved[place] = saved[place - 1];
    saved[place] = (SavedStep){.step = step, .recovery = true};
    return &saved[place];
}

void checkpoint_add(Jobs *jobs, Job *job, const cJSON *report) {
    int64_t step = json_integer(report, "step", 0);
    job->best_step = json_integer(report, "best_step", NO_STEP);
    char *snapshot = take_snapshot(job);
    SavedStep *saved = checkpoint_find(job, step);
    if (!snapshot || !(saved = saved ? saved : insert(job, step))) {
        free(snapshot);
        jobs->journal.incomplete = true;
        return;
    }
    free(saved->snapshot);
    saved->snapshot = snapshot;
    saved->recovery &= json_bool(report, "recovery", false); // a pause at a regular save leaves it regular
    saved->record = add_event(jobs, job, step, json_integer(report, "bytes", 0), saved->recovery);
    journal_write(jobs, "REPLACE INTO checkpoints (job, step, record, recovery, snapshot) VALUES (?, ?, ?, ?, ?)",
                  sql_integer(job->ticket.job), sql_integer(step), sql_integer(saved->record),
                  sql_integer(saved->recovery), sql_text(snapshot));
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

static bool is_listed(const cJSON *paths, const char *path) {
    const cJSON *listed;
    cJSON_ArrayForEach(listed, paths) {
        if (cJSON_IsString(listed) && strcmp(listed->valuestring, path) == 0)
            return true;
    }
    return false;
}

// Their folders are rank 0's to remove, since it may already be saving those steps anew.
static void forget_damaged(Jobs *jobs, Job *job, int64_t step, const cJSON *damaged) {
    for (SavedStep *saved = job->saved; saved < job->saved + job->saved_count; saved++) {
        Path path = store_checkpoint_path(jobs->store, job->id.text, saved->step);
        saved->doomed = saved->step > step || is_listed(damaged, path.text);
        if (!saved->doomed)
            continue;
        cJSON *data = cJSON_CreateObject();
        cJSON_AddStringToObject(data, "path", path.text);
        cJSON_AddNumberToObject(data, "damaged_step", (double)saved->step);
        cJSON_AddNumberToObject(data, "step", (double)step);
        job_add_event(jobs, job, "notice", data, "The checkpoint of step %lld is damaged; falling back to step %lld.",
                      (long long)saved->step, (long long)step);
    }
    forget_doomed(jobs, job, false);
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
    forget_damaged(jobs, job, step, json_get(report, "damaged"));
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

static void sweep_folder(Jobs *jobs, const SqlValue *values) {
    janitor_sweep(jobs->janitor, store_path(jobs->store, "jobs/%s/checkpoints", values[1].text).text,
                  "SELECT 1 FROM checkpoints WHERE job = ?1 AND step = CAST(substr(?2, 6) AS INTEGER)"
                  " AND 'step-' || step = ?2",
                  values[2].integer);
}

void checkpoints_sweep(Jobs *jobs, Job *job) {
    journal_after(jobs, sweep_folder, sql_text(job->id.text), sql_integer(job->ticket.job));
}
