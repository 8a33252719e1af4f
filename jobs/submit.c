// Accepting a job.
#include <string.h>

#include "jobs/internal.h"
#include "jobs/jobs.h"
#include "jobs/state/history.h"
#include "jobs/state/job_text.h"
#include "jobs/state/lifecycle.h"
#include "jobs/state/news.h"
#include "jobs/store/submission.h"
#include "jobs/supervise/dispatch.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/hash.h"

enum { MAX_KEY_BYTES = 255 };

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

static bool read_key(const char *text, const cJSON *request, IdempotencyKey *key, Error *error) {
    if (text && (!text[0] || strlen(text) > MAX_KEY_BYTES))
        return fail(error, ERROR_INVALID_REQUEST, "an Idempotency-Key must have 1 to %d bytes", MAX_KEY_BYTES);
    *key = (IdempotencyKey){text, text ? (int64_t)fingerprint(request, 0) : 0};
    return true;
}

// Makes the job, all but its id and its number.
static bool draft(Job *job, const cJSON *request, cJSON *faults, Error *error) {
    Status *status = &job->status;
    if (!(status->warnings = cJSON_CreateArray()))
        return fail_memory(error);
    if (!spec_parse(request, &job->spec, &(Findings){faults, status->warnings}, error))
        return false;
    job->state = job_waiting_state(job);
    job->artifacts_step = job->export_step = job->best_step = NO_STEP;
    job->notes.last_record = 1;
    status->attempt = 1;
    status->created_at = status->updated_at = (int64_t)clock_unix();
    status->progress = progress_at_start(&job->spec);
    return ticket_from_spec(&job->spec, &job->ticket, error);
}

static bool admit(Jobs *jobs, const Job *job, Error *error) {
    if (job->spec.webhook && !receivers_match(&jobs->ledger.receivers, job->spec.webhook, error))
        return false;
    if (job->spec.dry_run)
        return true;
    pthread_mutex_lock(&jobs->ledger.lock);
    bool admitted = dispatch_admits(&jobs->supervisor.devices, &job->spec, &job->ticket, error);
    pthread_mutex_unlock(&jobs->ledger.lock);
    return admitted;
}

static bool store_job(Jobs *jobs, Job *job, const IdempotencyKey *key, Error *error) {
    if (!submission_choose_id(jobs->ledger.store, &job->id, error))
        return false;
    Submission submission = {.referrer = {&job->spec, jobs->supervisor.site.base_folder, job->status.created_at},
                             .key = *key};
    JobText text = {0};
    Buffer event_text = {0}, change = {0};
    cJSON *event = event_create(job_state_json(job->state), "Accepted.");
    record_print(&event_text, job->notes.last_record, "state", job->status.attempt, event);
    news_print_change(job, "state", json_string(event, "message", ""), &change);
    bool printed = event && !event_text.failed && !change.failed && job_to_row(job, &text, &submission.row) &&
                   job_print_spec(job, &text);
    submission.first_change = change.data;
    submission.row.spec = text.spec.data;
    submission.first_event =
        (Record){job->notes.last_record, RECORD_EVENT, "state", event_text.data, event_text.length};
    bool stored = (printed || fail_memory(error)) && submission_store(jobs->ledger.store, &submission, error);
    job->ticket.job = submission.row.ticket.job;
    cJSON_Delete(event);
    buffer_free(&event_text);
    buffer_free(&change);
    job_text_free(&text);
    return stored;
}

// Another request may have loaded and changed the job by now, which dispatch finds out.
static void enqueue(const Job *job) {
    Ledger *ledger = job->ledger;
    JobStatistics change = {0};
    change.jobs[job->state] = 1;
    bulletin_count(&ledger->bulletin, &change);
    pthread_mutex_lock(&ledger->lock);
    ledger->journal.incomplete |= !bulletin_enqueue(&ledger->bulletin, job_lane(job), &job->ticket);
    ledger->queue_changed = true;
    pthread_mutex_unlock(&ledger->lock);
    ledger_wake_supervisor(ledger);
    if (ledger->on_change)
        ledger->on_change(ledger->context, job->id.text);
    news_spread(ledger);
}

// Sets `id`, which is another's if a request with the same key got there first.
static bool accept_job(Jobs *jobs, Job *job, const IdempotencyKey *key, ResourceId *id, Error *error) {
    pthread_mutex_lock(&jobs->references_lock);
    bool looked = submission_find_earlier(jobs->ledger.store, key, id, error);
    bool stored = looked && !id->text[0] && store_job(jobs, job, key, error);
    if (stored) {
        *id = job->id;
        enqueue(job);
    }
    pthread_mutex_unlock(&jobs->references_lock);
    return looked && id->text[0];
}

bool jobs_submit(Jobs *jobs, const cJSON *spec, const char *idempotency_key, Buffer *out, cJSON *faults, Error *error) {
    IdempotencyKey key;
    ResourceId id;
    // Before anything else, since a repeat must get its job even if the spec would now be refused.
    if (!read_key(idempotency_key, spec, &key, error) || !submission_find_earlier(jobs->ledger.store, &key, &id, error))
        return false;
    Job job = {.ledger = &jobs->ledger};
    bool accepted = id.text[0] || (draft(&job, spec, faults, error) && admit(jobs, &job, error) &&
                                   jobs_have_room(jobs, error) && accept_job(jobs, &job, &key, &id, error));
    job_clear(&job);
    return accepted && jobs_get(jobs, id.text, out, error);
}
