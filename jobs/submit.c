// Accepting a job. It goes straight to the database, not through the journal, so a refusal leaves nothing behind.
#include <string.h>

#include "jobs/internal.h"
#include "jobs/references.h"
#include "runtime/common/base/hash.h"
#include "runtime/common/spec/spec.h"

enum { JOB_ID_DIGITS = 12, MAX_KEY_BYTES = 255 };

typedef struct {
    Jobs *jobs;
    const char *key; // or NULL
    int64_t fingerprint;
    cJSON *spec, *warnings;
    Ticket ticket;
    ResourceId id;
    bool repeated; // `id` is the job that an earlier request with this key made
} Submission;

// Equal for equal values, whatever the order of their keys. The database stores it, so it must not change.
static uint64_t fingerprint(const cJSON *value, uint64_t seed) {
    seed = seed * 31 + (uint64_t)(value->type & 0xff);
    if (cJSON_IsString(value))
        return XXH3_64bits_withSeed(value->valuestring, strlen(value->valuestring), seed);
    if (cJSON_IsNumber(value))
        return XXH3_64bits_withSeed(&value->valuedouble, sizeof value->valuedouble, seed);
    uint64_t sum = 0, index = 0;
    for (const cJSON *child = value->child; child; child = child->next)
        sum += fingerprint(child, cJSON_IsObject(value) ? XXH3_64bits(child->string, strlen(child->string)) : index++);
    return XXH3_64bits_withSeed(&sum, sizeof sum, seed);
}

static bool find_earlier(Database *database, Submission *submission, Error *error) {
    Row *earlier = database_query(database,
                                  "SELECT id, fingerprint FROM idempotency_keys JOIN jobs ON number = job"
                                  " WHERE key = ?",
                                  sql_text(submission->key));
    if (!(submission->repeated = earlier))
        return true;
    submission->id = resource_id(row_text(earlier, 0));
    return row_integer(earlier, 1) == submission->fingerprint ||
           fail(error, ERROR_CONFLICT, "this Idempotency-Key made %s, from another spec", submission->id.text);
}

// Before anything else, since a repeat must get its job even if the spec would now be refused.
static bool check_key(Submission *submission, const cJSON *request, Error *error) {
    if (!submission->key)
        return true;
    if (!submission->key[0] || strlen(submission->key) > MAX_KEY_BYTES)
        return fail(error, ERROR_INVALID_REQUEST, "an Idempotency-Key must have 1 to %d bytes", MAX_KEY_BYTES);
    submission->fingerprint = (int64_t)fingerprint(request, 0);
    Store *store = submission->jobs->store;
    Database *database = store_begin_read(store, error);
    return database && store_end_read(store, database, find_earlier(database, submission, error), error);
}

bool jobs_have_room(Jobs *jobs, Error *error) {
    JobStatistics statistics = jobs_statistics(jobs);
    if (statistics.jobs[JOB_PREPARING] + statistics.jobs[JOB_QUEUED] >= JOBS_MAX_WAITING)
        return fail(error, ERROR_QUEUE_FULL, "the limit of %d waiting jobs is reached", JOBS_MAX_WAITING);
    return store_has_room(jobs->store, error);
}

static bool validate(Submission *submission, const cJSON *request, Error *error) {
    if (!(submission->warnings = cJSON_CreateArray()))
        return fail_memory(error);
    submission->spec = spec_normalize(request, submission->warnings, error);
    if (!submission->spec || !ticket_from_spec(submission->spec, &submission->ticket, error))
        return false;
    if (json_bool(submission->spec, "dry_run", false))
        return true;
    Jobs *jobs = submission->jobs;
    pthread_mutex_lock(&jobs->lock);
    bool admitted = dispatch_admits(jobs, submission->spec, &submission->ticket, error);
    pthread_mutex_unlock(&jobs->lock);
    return admitted;
}

static bool choose_id(Database *database, ResourceId *id, Error *error) {
    do
        if (!resource_id_create("job-", JOB_ID_DIGITS, id, error))
            return false;
    while (database_query(database, "SELECT 1 FROM jobs WHERE id = ?", sql_text(id->text)));
    return true;
}

static void insert_indexes(Database *database, const Submission *submission) {
    SqlValue job = sql_integer(submission->ticket.job);
    const cJSON *pair;
    cJSON_ArrayForEach(pair, json_get(submission->spec, "metadata")) {
        database_query(database, "INSERT INTO metadata (key, value, job) VALUES (?, ?, ?)", sql_text(pair->string),
                       sql_text(pair->valuestring), job);
    }
    if (submission->key)
        database_query(database, "INSERT INTO idempotency_keys (job, key, fingerprint) VALUES (?, ?, ?)", job,
                       sql_text(submission->key), sql_integer(submission->fingerprint));
}

static bool insert(Database *database, void *context, Error *error) {
    Submission *submission = context;
    // Again, for two requests with one key at the same moment.
    if (!find_earlier(database, submission, error))
        return false;
    if (submission->repeated)
        return true;
    cJSON *references = references_resolve(submission->jobs, database, submission->spec, time(NULL), error);
    bool inserted =
        references && choose_id(database, &submission->id, error) &&
        job_insert(database, submission->id.text, submission->spec, submission->warnings, &submission->ticket, error);
    if (inserted) {
        references_record(database, submission->ticket.job, references);
        insert_indexes(database, submission);
    }
    cJSON_Delete(references);
    return inserted;
}

static bool record(Submission *submission, Error *error) {
    Jobs *jobs = submission->jobs;
    pthread_mutex_lock(&jobs->references_lock);
    bool recorded = store_write(jobs->store, insert, submission, error);
    pthread_mutex_unlock(&jobs->references_lock);
    return recorded;
}

static void enqueue(Jobs *jobs, const Submission *submission) {
    JobState state = job_first_state(submission->spec);
    JobStatistics change = {0};
    change.jobs[state] = 1;
    bulletin_count(&jobs->bulletin, &change);
    pthread_mutex_lock(&jobs->lock);
    Lane lane = state == JOB_QUEUED ? schedule_lane(&submission->ticket, &jobs->fleet) : LANE_PREPARE;
    jobs->journal.incomplete |= !bulletin_enqueue(&jobs->bulletin, lane, &submission->ticket);
    jobs->queue_changed = true;
    pthread_mutex_unlock(&jobs->lock);
    supervisor_wake(jobs);
    if (jobs->on_change)
        jobs->on_change(jobs->context, submission->id.text);
}

bool jobs_submit(Jobs *jobs, const cJSON *spec, const char *idempotency_key, Buffer *out, Error *error) {
    Submission submission = {.jobs = jobs, .key = idempotency_key};
    bool accepted = check_key(&submission, spec, error) &&
                    (submission.repeated ||
                     (validate(&submission, spec, error) && jobs_have_room(jobs, error) && record(&submission, error)));
    if (accepted && !submission.repeated)
        enqueue(jobs, &submission);
    cJSON_Delete(submission.spec);
    cJSON_Delete(submission.warnings);
    return accepted && jobs_get(jobs, submission.id.text, out, error);
}
