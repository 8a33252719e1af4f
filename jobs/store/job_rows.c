#include "jobs/store/job_rows.h"

#define SELECT_JOB                                                                                                     \
    "SELECT number, priority, device, workers, gpus, state, id, has_artifacts, needs_inputs, artifacts_step,"          \
    " export_step, best_step, results, status, notes, spec FROM jobs JOIN specs ON job = number"

bool job_not_found(const char *id, Error *error) {
    return fail(error, ERROR_NOT_FOUND, "there is no job %.100s", id);
}

static Ticket ticket_of(SqlRow *row) {
    return (Ticket){.job = row_integer(row, 0),
                    .priority = row_integer(row, 1),
                    .device = (DeviceWish)row_integer(row, 2),
                    .workers = (int)row_integer(row, 3),
                    .gpus = (GpuSet)row_integer(row, 4)};
}

static bool offer(SqlRow *row, JobRowVisitor *visit, void *context, Error *error) {
    JobRow job = {.ticket = ticket_of(row),
                  .state = job_state_from_name(row_text(row, 5)),
                  .id = row_text(row, 6),
                  .has_artifacts = row_integer(row, 7),
                  .needs_inputs = row_integer(row, 8),
                  .artifacts_step = row_integer(row, 9),
                  .export_step = row_integer(row, 10),
                  .best_step = row_integer(row, 11),
                  .results = row_integer(row, 12),
                  .status = row_text(row, 13),
                  .notes = row_text(row, 14),
                  .spec = row_text(row, 15)};
    return visit(context, &job, error);
}

static SqlRow *by_number(Database *database, int64_t number) {
    return database_query(database, SELECT_JOB " WHERE number = ?", sql_integer(number));
}

bool job_rows_find(Store *store, const char *id, int64_t number, JobRowVisitor *visit, void *context, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *row = id ? database_query(database, SELECT_JOB " WHERE id = ?", sql_text(id)) : by_number(database, number);
    bool found = row ? offer(row, visit, context, error) : job_not_found(id ? id : "with that number", error);
    return store_end_read(store, database, found, error);
}

// Many ids share a short prefix, and the index has them in no useful order, so for those it walks the jobs instead.
static int64_t next_with_prefix(Database *database, const char *prefix, int64_t bound) {
    const char *sql = strlen(prefix) < strlen("job-123")
                          ? "SELECT number FROM jobs WHERE number <= ?2 AND substr(id, 1, length(?1)) = ?1"
                            " ORDER BY number DESC LIMIT 1"
                          : "SELECT max(+number) FROM jobs WHERE id >= ?1 AND id < ?1 || '~' AND +number <= ?2";
    return row_integer_or(database_query(database, sql, sql_text(prefix), sql_integer(bound)), 0);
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
        if (query->name)
            bound = row_integer_or(database_query(database, "SELECT max(job) FROM specs WHERE name = ? AND job <= ?",
                                                  sql_text(query->name), sql_integer(bound)),
                                   0);
        if (query->dry_runs != DRY_RUNS_TOO)
            bound = row_integer_or(database_query(database, "SELECT max(job) FROM specs WHERE dry_run = ? AND job <= ?",
                                                  sql_integer(query->dry_runs == DRY_RUNS_ONLY), sql_integer(bound)),
                                   0);
        if (query->id_prefix)
            bound = next_with_prefix(database, query->id_prefix, bound);
        const cJSON *pair;
        cJSON_ArrayForEach(pair, query->metadata) {
            SqlRow *row =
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
    SqlRow *row = database_query(database, "SELECT number - 1 FROM jobs WHERE id = ?", sql_text(query->after));
    *bound = row_integer_or(row, 0);
    return row || fail_field(error, ERROR_INVALID_REQUEST, "after", "after: there is no job %.100s", query->after);
}

bool job_rows_list(Store *store, const JobQuery *query, JobRowVisitor *visit, void *context, bool *has_more,
                   Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    int64_t bound = 0;
    bool listed = find_bound(database, query, &bound, error);
    int64_t number = listed ? next_match(database, query, bound) : 0;
    for (int count = 0; listed && number && count < query->limit; count++) {
        SqlRow *row = by_number(database, number);
        listed = !row || offer(row, visit, context, error);
        number = next_match(database, query, number - 1);
    }
    *has_more = number != 0;
    return store_end_read(store, database, listed, error);
}

// Visits the first column of up to `*room` rows, and returns whether there are more.
static bool visit_texts(Database *database, SqlRow *row, int *room, ItemVisitor *visit, void *context) {
    for (; row && *room > 0; --*room, row = database_next(database, row)) {
        const char *json = row_text(row, 0);
        visit(context, json, row_length(row, 0));
    }
    return row;
}

bool job_rows_recent(Store *store, int64_t ended_since, int limit, ItemVisitor *visit, void *context, bool *has_more,
                     Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *running = database_query(database, "SELECT status FROM jobs WHERE state = 'running' ORDER BY number");
    SqlRow *ended = database_query(database,
                                   "SELECT status FROM jobs CROSS JOIN specs ON job = number WHERE finished_at > 0"
                                   " AND finished_at >= ? AND NOT dry_run ORDER BY finished_at DESC, number DESC",
                                   sql_integer(ended_since));
    *has_more =
        visit_texts(database, running, &limit, visit, context) || visit_texts(database, ended, &limit, visit, context);
    return store_end_read(store, database, true, error);
}

bool job_rows_models(Store *store, int limit, ItemVisitor *visit, void *context, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *row = database_query(
        database,
        "SELECT json_object('id', id, 'name', name, 'created_at', created_at,"
        " 'artifacts_step', iif(has_artifacts AND artifacts_step >= 0, artifacts_step, NULL),"
        " 'checkpoints', json((SELECT json_group_array(step) FROM (SELECT step FROM checkpoints"
        " WHERE checkpoints.job = number ORDER BY step))))"
        " FROM specs JOIN jobs ON number = job WHERE dry_run = 0 AND generates AND (has_artifacts AND artifacts_step "
        ">= 0"
        " OR EXISTS (SELECT 1 FROM checkpoints WHERE checkpoints.job = number)) ORDER BY job DESC");
    visit_texts(database, row, &limit, visit, context);
    return store_end_read(store, database, true, error);
}

bool job_rows_unfinished(Store *store, TicketVisitor *visit, void *context, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *row = database_query(database, "SELECT number, priority, device, workers, gpus, state"
                                           " FROM jobs JOIN specs ON job = number WHERE number IN ("
                                           " SELECT number FROM jobs WHERE state IN ('preparing', 'queued', 'running')"
                                           " UNION ALL SELECT number FROM jobs WHERE export_step >= 0)"
                                           " ORDER BY priority DESC, number");
    bool visited = true;
    for (; visited && row; row = database_next(database, row)) {
        Ticket ticket = ticket_of(row);
        visited = visit(context, &ticket, job_state_from_name(row_text(row, 5)), error);
    }
    return store_end_read(store, database, visited, error);
}

bool job_rows_count(Store *store, JobStatistics *statistics, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *row = database_query(database, "SELECT state, count(*) FROM jobs GROUP BY state");
    for (; row; row = database_next(database, row)) {
        JobState state = job_state_from_name(row_text(row, 0));
        if (state != JOB_STATE_COUNT)
            statistics->jobs[state] = row_integer(row, 1);
    }
    return store_end_read(store, database, true, error);
}

void job_row_update(Journal *journal, const JobRow *row) {
    journal_write(journal,
                  "UPDATE jobs SET state = ?, has_artifacts = ?, needs_inputs = ?, artifacts_step = ?, export_step = ?,"
                  " best_step = ?, results = ?, finished_at = ?, status = ?, notes = ? WHERE number = ?",
                  sql_text(job_state_name(row->state)), sql_integer(row->has_artifacts), sql_integer(row->needs_inputs),
                  sql_integer(row->artifacts_step), sql_integer(row->export_step), sql_integer(row->best_step),
                  sql_integer(row->results), sql_integer(row->finished_at), sql_text(row->status), sql_text(row->notes),
                  sql_integer(row->ticket.job));
}

void job_row_update_spec(Journal *journal, const Ticket *ticket, const Spec *spec, const char *text) {
    SqlValue job = sql_integer(ticket->job);
    journal_write(journal,
                  "UPDATE specs SET priority = ?, device = ?, workers = ?, gpus = ?, name = ?, spec = ? WHERE job = ?",
                  sql_integer(ticket->priority), sql_integer(ticket->device), sql_integer(ticket->workers),
                  sql_integer((int64_t)ticket->gpus), sql_text(spec->name), sql_text(text), job);
    journal_write(journal, "DELETE FROM metadata WHERE job = ?", job);
    const cJSON *pair;
    cJSON_ArrayForEach(pair, spec->metadata) {
        journal_write(journal, INSERT_METADATA, sql_text(pair->string), sql_text(pair->valuestring), job);
    }
}

static void discard_folder(Journal *journal, const SqlValue *values) {
    janitor_discard(journal->janitor, store_path(journal->store, "jobs/%s", values[1].text).text);
}

void job_row_delete(Journal *journal, int64_t number, const char *id) {
    journal_write(journal, "DELETE FROM jobs WHERE number = ?", sql_integer(number));
    journal_write(journal, "INSERT INTO deleted_jobs (number, id) VALUES (?, ?)", sql_integer(number), sql_text(id));
    journal_after(journal, discard_folder, sql_text(id));
}
