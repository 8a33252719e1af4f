#include "jobs/store/submission.h"

#include "jobs/store/change_rows.h"
#include "jobs/store/records.h"

enum { JOB_ID_DIGITS = 12 };

bool submission_find_earlier(Store *store, const IdempotencyKey *key, ResourceId *id, Error *error) {
    *id = (ResourceId){0};
    if (!key->text)
        return true;
    Database *database = store_begin_read(store, error);
    if (!database)
        return false;
    SqlRow *earlier = database_query(database,
                                     "SELECT id, fingerprint FROM idempotency_keys JOIN jobs ON number = job"
                                     " WHERE key = ?",
                                     sql_text(key->text));
    if (earlier)
        *id = resource_id(row_text(earlier, 0));
    bool same = !earlier || row_integer(earlier, 1) == key->fingerprint ||
                fail(error, ERROR_CONFLICT, "this Idempotency-Key made %s, from another spec", id->text);
    return store_end_read(store, database, same, error);
}

bool submission_choose_id(Store *store, ResourceId *id, Error *error) {
    do
        if (!resource_id_create("job-", JOB_ID_DIGITS, id, error))
            return false;
    while (store_finds(store, "SELECT 1 FROM jobs WHERE id = ?", sql_text(id->text)) == ANSWER_YES);
    return true;
}

static void insert_job(Database *database, JobRow *row, const Spec *spec, const Record *event) {
    Ticket *ticket = &row->ticket;
    database_query(database,
                   "INSERT INTO jobs (id, state, needs_inputs, created_at, status, notes) VALUES (?,?,?,?,?,?)",
                   sql_text(row->id), sql_text(job_state_name(row->state)), sql_integer(row->needs_inputs),
                   sql_integer(row->created_at), sql_text(row->status), sql_text(row->notes));
    ticket->job = row_integer_or(database_query(database, "SELECT last_insert_rowid()"), 0);
    database_query(database,
                   "INSERT INTO specs (job, priority, device, workers, gpus, name, dry_run, generates, spec)"
                   " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                   sql_integer(ticket->job), sql_integer(ticket->priority), sql_integer(ticket->device),
                   sql_integer(ticket->workers), sql_integer((int64_t)ticket->gpus), sql_text(spec->name),
                   sql_integer(spec->dry_run), sql_integer(!spec->has.command && spec->task != TASK_CLASSIFICATION),
                   sql_text(row->spec));
    database_query(database, INSERT_RECORD, sql_integer(ticket->job), sql_integer(event->id), sql_integer(event->kind),
                   sql_integer(0), sql_text(event->type), sql_text(event->json));
}

static void insert_indexes(Database *database, const Submission *submission) {
    SqlValue job = sql_integer(submission->row.ticket.job);
    const cJSON *pair;
    cJSON_ArrayForEach(pair, submission->referrer.spec->metadata) {
        database_query(database, INSERT_METADATA, sql_text(pair->string), sql_text(pair->valuestring), job);
    }
    if (submission->key.text)
        database_query(database, "INSERT INTO idempotency_keys (job, key, fingerprint) VALUES (?, ?, ?)", job,
                       sql_text(submission->key.text), sql_integer(submission->key.fingerprint));
}

typedef struct {
    const Store *store;
    Submission *submission;
} Insertion;

static bool insert(Database *database, void *context, Error *error) {
    const Insertion *insertion = context;
    Submission *submission = insertion->submission;
    cJSON *references = references_resolve(insertion->store, database, &submission->referrer, error);
    if (!references)
        return false;
    insert_job(database, &submission->row, submission->referrer.spec, &submission->first_event);
    references_record(database, submission->row.ticket.job, references);
    insert_indexes(database, submission);
    database_query(database, INSERT_CHANGE, sql_text(submission->first_event.type), sql_text(submission->first_change));
    cJSON_Delete(references);
    return true;
}

bool submission_store(Store *store, Submission *submission, Error *error) {
    return store_write(store, insert, &(Insertion){store, submission}, error);
}
