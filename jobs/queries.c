// Reading jobs. Stored JSON is passed on as text, never parsed.
#include <math.h>
#include <string.h>

#include "jobs/crew.h"
#include "jobs/internal.h"

#define SELECT_JOB                                                                                                     \
    "SELECT number, id, state, has_artifacts, export_step, status, spec, priority, device, workers, gpus,"             \
    " artifacts_step FROM jobs JOIN specs ON job = number"

static void print_job(Jobs *jobs, Row *row, Buffer *out) {
    const char *status = row_text(row, 5);
    size_t length = row_length(row, 5);
    buffer_append(out, status, length ? length - 1 : 0); // leaves the object open
    Ticket ticket = ticket_from_row(row, row_integer(row, 0), 7);
    bulletin_print(&jobs->bulletin, &ticket, job_state_from_name(row_text(row, 2)), row_integer(row, 4) != NO_STEP,
                   out);
    buffer_append_text(out, ",\"artifacts_path\":");
    if (row_integer(row, 3)) {
        Path path = store_path(jobs->store, "jobs/%s/artifacts", row_text(row, 1));
        json_print_string(out, path.text, strlen(path.text));
    } else {
        buffer_append_text(out, "null");
    }
    buffer_append_text(out, ",\"artifacts_step\":");
    json_print_number(out, row_integer(row, 3) && row_integer(row, 11) != NO_STEP ? (double)row_integer(row, 11) : NAN);
    buffer_append_text(out, ",\"spec\":");
    const char *spec = row_text(row, 6);
    buffer_append(out, spec, row_length(row, 6));
    buffer_append_text(out, "}");
}

bool jobs_get(Jobs *jobs, const char *id, Buffer *out, Error *error) {
    Database *database = store_begin_read(jobs->store, error);
    if (!database)
        return false;
    Row *row = database_query(database, SELECT_JOB " WHERE id = ?", sql_text(id));
    if (row)
        print_job(jobs, row, out);
    return store_end_read(jobs->store, database, row ? !out->failed || fail_memory(error) : job_not_found(id, error),
                          error);
}

// The newest job numbered `bound` or less that matches, or 0. Each condition's index lowers the bound in turn until all
// agree, so a rare condition lets the common ones be skipped over.
static int64_t next_match(Database *database, const JobQuery *query, int64_t bound) {
    for (int64_t agreed = 0; bound > 0 && bound != agreed;) {
        bound = agreed = row_integer_or(
            query->state
                ? database_query(database, "SELECT max(number) FROM jobs WHERE state = ? AND number <= ?",
                                 sql_text(query->state), sql_integer(bound))
                : database_query(database, "SELECT max(number) FROM jobs WHERE number <= ?", sql_integer(bound)),
            0);
        const cJSON *pair;
        cJSON_ArrayForEach(pair, query->metadata) {
            Row *row =
                database_query(database, "SELECT max(job) FROM metadata WHERE key = ? AND value = ? AND job <= ?",
                               sql_text(pair->string), sql_text(pair->valuestring), sql_integer(bound));
            bound = row_integer_or(row, 0);
        }
    }
    return bound;
}

static bool find_bound(Database *database, const JobQuery *query, int64_t *bound, Error *error) {
    if (query->state && job_state_from_name(query->state) == JOB_STATE_COUNT)
        return fail_field(error, ERROR_INVALID_REQUEST, "state",
                          "state must be preparing, queued, running, paused, succeeded, failed or cancelled");
    *bound = INT64_MAX;
    if (!query->after)
        return true;
    Row *row = database_query(database, "SELECT number - 1 FROM jobs WHERE id = ?", sql_text(query->after));
    *bound = row_integer_or(row, 0);
    return row || fail_field(error, ERROR_INVALID_REQUEST, "after", "after: there is no job %.100s", query->after);
}

bool jobs_list(Jobs *jobs, const JobQuery *query, ItemVisitor *visit, void *context, bool *has_more, Error *error) {
    Database *database = store_begin_read(jobs->store, error);
    if (!database)
        return false;
    int64_t bound = 0;
    bool listed = find_bound(database, query, &bound, error);
    int64_t number = listed ? next_match(database, query, bound) : 0;
    Buffer job = {0};
    for (int count = 0; listed && number && count < query->limit; count++) {
        Row *row = database_query(database, SELECT_JOB " WHERE number = ?", sql_integer(number));
        buffer_clear(&job);
        if (row)
            print_job(jobs, row, &job);
        listed = !job.failed || fail_memory(error);
        if (listed && row)
            visit(context, job.data, job.length);
        number = next_match(database, query, number - 1);
    }
    buffer_free(&job);
    *has_more = number != 0;
    return store_end_read(jobs->store, database, listed, error);
}

// Also proves that `id` is a job's, and so is safe in a path.
static bool find_job(Jobs *jobs, const char *id, bool *has_artifacts, Error *error) {
    Database *database = store_begin_read(jobs->store, error);
    if (!database)
        return false;
    Row *row = database_query(database, "SELECT has_artifacts FROM jobs WHERE id = ?", sql_text(id));
    *has_artifacts = row_integer_or(row, false);
    return store_end_read(jobs->store, database, row || job_not_found(id, error), error);
}

bool jobs_log_path(Jobs *jobs, const char *id, int rank, Path *path, Error *error) {
    bool has_artifacts;
    if (!find_job(jobs, id, &has_artifacts, error))
        return false;
    LaunchOrder order = {.log_folder = store_path(jobs->store, "jobs/%s/logs", id),
                         .preparing = rank == LOG_OF_PREPARATION};
    return launch_log_path(&order, rank, path, error);
}

bool jobs_artifacts_path(Jobs *jobs, const char *id, Path *path, Error *error) {
    bool has_artifacts;
    if (!find_job(jobs, id, &has_artifacts, error))
        return false;
    *path = has_artifacts ? store_path(jobs->store, "jobs/%s/artifacts", id) : (Path){0};
    return true;
}

void jobs_devices(Jobs *jobs, ItemVisitor *visit, void *context) {
    pthread_mutex_lock(&jobs->bulletin.lock);
    cJSON *devices = cJSON_Duplicate(jobs->bulletin.devices, true), *device;
    pthread_mutex_unlock(&jobs->bulletin.lock);
    jobs->bulletin.devices_asked_for = true;
    supervisor_wake(jobs);
    Buffer text = {0};
    cJSON_ArrayForEach(device, devices) {
        buffer_clear(&text);
        json_print(&text, device);
        if (!text.failed)
            visit(context, text.data, text.length);
    }
    buffer_free(&text);
    cJSON_Delete(devices);
}

bool jobs_are_healthy(Jobs *jobs, Error *error) {
    janitor_check_store(jobs->janitor);
    return store_is_writable(jobs->store, error);
}

JobStatistics jobs_statistics(Jobs *jobs) {
    pthread_mutex_lock(&jobs->bulletin.lock);
    JobStatistics statistics = jobs->bulletin.statistics;
    pthread_mutex_unlock(&jobs->bulletin.lock);
    return statistics;
}
