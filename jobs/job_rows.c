// Jobs between memory and their rows.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/internal.h"
#include "runtime/common/base/clock.h"

#define NOTE(name)                                                                                                     \
    { #name, offsetof(Notes, name) }
static const struct {
    const char *name;
    size_t offset;
} NOTES[] = {
    NOTE(last_record),
    NOTE(last_result),
    NOTE(launches),
    NOTE(furthest_step),
    NOTE(restarts_in_a_row),
    NOTE(owes_restart_event),
    NOTE(had_artifacts),
    NOTE(thinned_from),
    NOTE(uncounted_from),
    NOTE(layout_workers),
    NOTE(without_peer_to_peer),
    NOTE(layout_on_gpus),
    NOTE(layout_memory_limit),
    NOTE(results),
};

static int64_t *note(Job *job, size_t index) {
    return (int64_t *)((char *)&job->notes + NOTES[index].offset);
}

static void job_free(Job *job) {
    for (size_t i = 0; i < job->saved_count; i++)
        free(job->saved[i].snapshot);
    free(job->saved);
    cJSON_Delete(job->spec);
    cJSON_Delete(job->status);
    free(job);
}

Ticket ticket_from_row(Row *row, int64_t job, int column) {
    return (Ticket){.job = job,
                    .priority = row_integer(row, column),
                    .device = (DeviceWish)row_integer(row, column + 1),
                    .workers = (int)row_integer(row, column + 2),
                    .gpus = (GpuSet)row_integer(row, column + 3)};
}

static cJSON *parse_column(Row *row, int column, Error *error) {
    const char *text = row_text(row, column);
    cJSON *value = json_parse(text, strlen(text), 4 * JSON_MAX_DEPTH, error);
    if (!value)
        error_wrap(error, ERROR_INTERNAL, "a job's row in the database is damaged");
    return value;
}

static bool read_checkpoints(Database *database, Job *job, Error *error) {
    SqlValue number = sql_integer(job->ticket.job);
    int64_t count =
        row_integer_or(database_query(database, "SELECT count(*) FROM checkpoints WHERE job = ?", number), 0);
    if (!(job->saved = calloc((size_t)count + 1, sizeof *job->saved)))
        return fail_memory(error);
    Row *row = database_query(
        database, "SELECT step, record, recovery, snapshot FROM checkpoints WHERE job = ? ORDER BY step", number);
    for (; row; row = database_next(database, row)) {
        SavedStep *saved = &job->saved[job->saved_count++];
        *saved = (SavedStep){.step = row_integer(row, 0),
                             .record = row_integer(row, 1),
                             .recovery = row_integer(row, 2),
                             .snapshot = strdup(row_text(row, 3))};
        if (!saved->snapshot)
            return fail_memory(error);
    }
    return true;
}

static bool read_job(Database *database, const char *id, int64_t number, Job *job, Error *error) {
    Row *row = database_query(database,
                              "SELECT number, id, state, has_artifacts, export_step, best_step, status, notes, spec,"
                              " priority, device, workers, gpus, artifacts_step FROM jobs JOIN specs ON job = number"
                              " WHERE number = coalesce((SELECT number FROM jobs WHERE id = ?), ?)",
                              sql_text(id), sql_integer(number));
    if (!row)
        return job_not_found(id ? id : "with that number", error);
    *job = (Job){.id = resource_id(row_text(row, 1)),
                 .ticket = ticket_from_row(row, row_integer(row, 0), 9),
                 .state = job_state_from_name(row_text(row, 2)),
                 .has_artifacts = row_integer(row, 3),
                 .artifacts_step = row_integer(row, 13),
                 .export_step = row_integer(row, 4),
                 .best_step = row_integer(row, 5)};
    if (job->state == JOB_STATE_COUNT)
        return fail(error, ERROR_INTERNAL, "%s has an unknown state in the database", job->id.text);
    cJSON *notes = parse_column(row, 7, error);
    if (!notes)
        return false;
    for (size_t i = 0; i < COUNT_OF(NOTES); i++)
        *note(job, i) = json_integer(notes, NOTES[i].name, 0);
    cJSON_Delete(notes);
    job->status = parse_column(row, 6, error);
    job->spec = parse_column(row, 8, error);
    return job->status && job->spec && read_checkpoints(database, job, error);
}

// By `id`, or by `number` if that is NULL.
static Job *load(Jobs *jobs, const char *id, int64_t number, Error *error) {
    Job *job = jobs->loaded;
    while (job && (id ? strcmp(job->id.text, id) != 0 : job->ticket.job != number))
        job = job->next;
    if (job)
        return !job->deleted || job_not_found(job->id.text, error) ? job : NULL;
    if (!(job = calloc(1, sizeof *job))) {
        fail_memory(error);
        return NULL;
    }
    Database *database = store_begin_read(jobs->store, error);
    if (!database || !store_end_read(jobs->store, database, read_job(database, id, number, job, error), error)) {
        job_free(job);
        return NULL;
    }
    job->next = jobs->loaded;
    return jobs->loaded = job;
}

Job *job_load(Jobs *jobs, const char *id, Error *error) {
    return load(jobs, id, 0, error);
}

Job *job_load_number(Jobs *jobs, int64_t number, Error *error) {
    return load(jobs, NULL, number, error);
}

static void announce(Jobs *jobs, const SqlValue *values) {
    if (jobs->on_change)
        jobs->on_change(jobs->context, values[1].text);
}

static void write_row(Jobs *jobs, Job *job) {
    Buffer status = {0}, notes = {0};
    job_set(jobs, job, "updated_at", cJSON_CreateNumber(floor(clock_unix())));
    json_print(&status, job->status);
    for (size_t i = 0; i < COUNT_OF(NOTES); i++)
        buffer_printf(&notes, "%s\"%s\":%lld", i ? "," : "{", NOTES[i].name, (long long)*note(job, i));
    buffer_append_text(&notes, "}");
    jobs->journal.incomplete |= status.failed || notes.failed;
    journal_write(jobs,
                  "UPDATE jobs SET state = ?, has_artifacts = ?, artifacts_step = ?, export_step = ?, best_step = ?,"
                  " status = ?, notes = ? WHERE number = ?",
                  sql_text(job_state_name(job->state)), sql_integer(job->has_artifacts),
                  sql_integer(job->artifacts_step), sql_integer(job->export_step), sql_integer(job->best_step),
                  sql_text(status.data), sql_text(notes.data), sql_integer(job->ticket.job));
    journal_after(jobs, announce, sql_text(job->id.text));
    buffer_free(&status);
    buffer_free(&notes);
}

void job_write_rows(Jobs *jobs) {
    for (Job *job = jobs->loaded; job; job = job->next)
        if (job->batch == jobs->journal.open_batch)
            write_row(jobs, job);
}

void job_unload_idle(Jobs *jobs) {
    for (Job **link = &jobs->loaded, *job; (job = *link);)
        if (job->run || job->batch > jobs->journal.committed_batch) {
            link = &job->next;
        } else {
            *link = job->next;
            job_free(job);
        }
}

void job_unload_all(Jobs *jobs) {
    for (Job *job; (job = jobs->loaded);) {
        jobs->loaded = job->next;
        job_free(job);
    }
}
