// Every query for a page walks an index from its starting point, so it costs what it returns.
#include "jobs/store/records.h"

#include "jobs/store/job_rows.h"
#include "runtime/common/base/arithmetic.h"

// Each of these takes the job as ?1 and gives ids strictly between ?2 and ?3.
#define IN_RANGE "job = ?1 AND id > ?2 AND id < ?3"
#define WITH_METRICS "SELECT id, kind, type, json FROM records WHERE " IN_RANGE " AND kind & ?4 ORDER BY id"
#define OF_KIND(kind)                                                                                                  \
    "SELECT id, kind, type, json FROM records INDEXED BY others_by_kind WHERE kind <> 1 AND " IN_RANGE                 \
    " AND kind = ?4 & " #kind
#define WITHOUT_METRICS OF_KIND(2) " UNION ALL " OF_KIND(4) " UNION ALL " OF_KIND(8) " ORDER BY id"
#define EXISTING_CHECKPOINTS                                                                                           \
    "SELECT id, kind, type, json_set(json, '$.best', json(best), '$.data.best', json(best),"                           \
    " '$.recovery', json(recovery), '$.data.recovery', json(recovery)) FROM records JOIN"                              \
    " (SELECT record, iif(step = ?4, 'true', 'false') AS best, iif(recovery, 'true', 'false') AS recovery"             \
    " FROM checkpoints WHERE job = ?1 AND record > ?2 AND record < ?3) ON job = ?1 AND id = record ORDER BY record"

typedef struct {
    const Store *store;
    const char *job_id;
    Database *database;
    const RecordQuery *query;
    RecordVisitor *visit;
    void *context;
    RecordPage *page;
    int64_t job, best_step;
    int64_t low, high; // ids lie strictly between
    int visited;
} Walk;

// The stored path says where a checkpoint was saved, and the data folder may have moved since.
static void relocate(const Walk *walk, Record *record, Buffer *text) {
    cJSON *checkpoint = cJSON_ParseWithLength(record->json, record->length);
    Path path = store_checkpoint_path(walk->store, walk->job_id, json_integer(checkpoint, "step", 0));
    if (json_set(checkpoint, "path", cJSON_CreateString(path.text)) &&
        json_set(cJSON_GetObjectItemCaseSensitive(checkpoint, "data"), "path", cJSON_CreateString(path.text)))
        json_print(text, checkpoint);
    cJSON_Delete(checkpoint);
    if (text->length && !text->failed) {
        record->json = text->data;
        record->length = text->length;
    }
}

// Returns false once the page is full.
static bool offer(Walk *walk, SqlRow *row) {
    if (walk->visited++ >= walk->query->limit) {
        walk->page->has_more = true;
        return false;
    }
    Record record = {.id = row_integer(row, 0),
                     .kind = (RecordKind)row_integer(row, 1),
                     .type = row_text(row, 2),
                     .json = row_text(row, 3)};
    record.length = row_length(row, 3);
    Buffer text = {0};
    if (record.kind == RECORD_CHECKPOINT)
        relocate(walk, &record, &text);
    walk->visit(walk->context, &record);
    buffer_free(&text);
    return true;
}

static void walk_all(Walk *walk) {
    int kinds = walk->query->kinds | (walk->query->kinds & RECORD_EVENT ? RECORD_CHECKPOINT : 0);
    bool down = walk->query->newest_first;
    const char *sql = kinds == RECORD_CHECKPOINT ? (down ? EXISTING_CHECKPOINTS " DESC" : EXISTING_CHECKPOINTS)
                      : kinds & RECORD_METRICS   ? (down ? WITH_METRICS " DESC" : WITH_METRICS)
                                                 : (down ? WITHOUT_METRICS " DESC" : WITHOUT_METRICS);
    SqlRow *row =
        database_query(walk->database, sql, sql_integer(walk->job), sql_integer(walk->low), sql_integer(walk->high),
                       sql_integer(kinds == RECORD_CHECKPOINT ? walk->best_step : kinds));
    while (row && offer(walk, row))
        row = database_next(walk->database, row);
}

// The id and step of the first metrics record at `step` or later, or NULL.
static SqlRow *first_metrics_from(const Walk *walk, int64_t step) {
    return database_query(walk->database,
                          "SELECT id, step FROM records INDEXED BY metrics_by_step"
                          " WHERE job = ? AND kind = 1 AND step >= ? ORDER BY step LIMIT 1",
                          sql_integer(walk->job), sql_integer(step));
}

// Of the steps above `low`, up to `high`. Programs log their own metrics at round steps, which an even stride can miss.
static int64_t roundest_step(int64_t low, int64_t high) {
    int64_t step = high;
    for (int64_t unit = 10; high - high % unit > low; unit *= 10)
        step = high - high % (high - high % (5 * unit) > low ? 5 * unit : unit);
    return step;
}

// The points depend on the range of steps but not on `after`, so that pages of one thinning fit together.
static void walk_thinned(Walk *walk, int64_t first) {
    SqlRow *row = database_query(
        walk->database,
        "SELECT max(step) FROM records INDEXED BY metrics_by_step WHERE job = ? AND kind = 1 AND step < ?",
        sql_integer(walk->job), sql_integer(walk->query->before_step ? walk->query->before_step : INT64_MAX));
    int64_t last = row_integer_or(row, first), points = min_i64(walk->query->max_points, last - first + 1);
    for (int64_t i = 0; i < points; i++) {
        int64_t from_end = walk->query->newest_first ? i : points - 1 - i;
        int64_t step = from_end ? last - from_end * (last - first) / (points - 1) : last;
        if (first < step && step < last)
            step = roundest_step(last - (from_end + 1) * (last - first) / (points - 1), step);
        int64_t id = row_integer_or(first_metrics_from(walk, step), 0);
        if (id <= walk->low || id >= walk->high)
            continue;
        *(walk->query->newest_first ? &walk->high : &walk->low) = id;
        row = database_query(walk->database, "SELECT id, kind, type, json FROM records WHERE job = ? AND id = ?",
                             sql_integer(walk->job), sql_integer(id));
        if (!row || !offer(walk, row))
            return;
    }
}

static void walk_metrics(Walk *walk) {
    SqlRow *first = first_metrics_from(walk, min_i64(walk->query->after_step, JSON_MAX_INTEGER) + 1);
    if (!first)
        return;
    walk->low = max_i64(walk->low, row_integer(first, 0) - 1);
    if (walk->query->max_points > 0)
        walk_thinned(walk, row_integer(first, 1));
    else
        walk_all(walk);
}

bool records_page(Store *store, const char *id, const RecordQuery *query, RecordVisitor *visit, void *context,
                  RecordPage *page, Error *error) {
    *page = (RecordPage){0};
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *job =
        database_query(database, "SELECT number, state, export_step, best_step FROM jobs WHERE id = ?", sql_text(id));
    if (!job)
        return store_end_read(store, database, job_not_found(id, error), error);
    page->job_ended = job_state_is_final(job_state_from_name(row_text(job, 1))) && row_integer(job, 2) == NO_STEP;
    Walk walk = {.store = store,
                 .job_id = id,
                 .database = database,
                 .query = query,
                 .visit = visit,
                 .context = context,
                 .page = page,
                 .job = row_integer(job, 0),
                 .best_step = row_integer(job, 3),
                 .low = query->newest_first ? 0 : query->after,
                 .high = query->newest_first && query->after > 0 ? query->after : INT64_MAX};
    SqlRow *beyond = query->before_step ? first_metrics_from(&walk, query->before_step) : NULL;
    walk.high = min_i64(walk.high, row_integer_or(beyond, INT64_MAX));
    (query->kinds == RECORD_METRICS ? walk_metrics : walk_all)(&walk);
    return store_end_read(store, database, true, error);
}

bool records_last_until(Store *store, int64_t job, RecordKind kind, int64_t step, cJSON **record, Error *error) {
    *record = NULL;
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *row = database_query(database,
                                 "SELECT json FROM records WHERE job = ? AND kind = ? AND step <= ?"
                                 " ORDER BY id DESC LIMIT 1",
                                 sql_integer(job), sql_integer(kind), sql_integer(step));
    if (row)
        *record = cJSON_Parse(row_text(row, 0));
    return store_end_read(store, database, true, error);
}

void records_add(Journal *journal, int64_t job, int64_t step, const Record *record) {
    journal_write(journal, INSERT_RECORD, sql_integer(job), sql_integer(record->id), sql_integer(record->kind),
                  sql_integer(step), sql_text(record->type), sql_text(record->json));
}

void records_drop_after(Journal *journal, int64_t job, int64_t step, int64_t id) {
    journal_write(journal, "DELETE FROM records WHERE job = ? AND +kind IN (1, 2) AND (step > ? OR id > ?)",
                  sql_integer(job), sql_integer(step), sql_integer(id));
}
