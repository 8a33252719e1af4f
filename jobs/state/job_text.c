#include "jobs/state/job_text.h"

#include <math.h>
#include <string.h>

// A member of a struct, and its key.
typedef struct {
    const char *key;
    size_t offset;
} Slot;

#define SLOT(record, member)                                                                                           \
    { #member, offsetof(record, member) }
#define AT(type, record, slot) (*(type *)((char *)(record) + (slot)->offset))

static const Slot TIMES[] = {SLOT(Status, created_at), SLOT(Status, updated_at), SLOT(Status, started_at),
                             SLOT(Status, finished_at)};
static const Slot DOCUMENTS[] = {SLOT(Status, plan), SLOT(Status, execution), SLOT(Status, error),
                                 SLOT(Status, warnings)};
// These are left out where the others would be null.
static const Slot RARITIES[] = {SLOT(Status, lost_hosts), SLOT(Status, pending_export)};
static const Slot EVALUATIONS[] = {SLOT(Status, last_evaluation), SLOT(Status, best_evaluation)};
static const Slot NOTES[] = {
    SLOT(Notes, last_record),          SLOT(Notes, last_result),       SLOT(Notes, launches),
    SLOT(Notes, furthest_step),        SLOT(Notes, restarts_in_a_row), SLOT(Notes, owes_restart_event),
    SLOT(Notes, had_artifacts),        SLOT(Notes, thinned_from),      SLOT(Notes, uncounted_from),
    SLOT(Notes, layout_workers),       SLOT(Notes, layout_on_gpus),    SLOT(Notes, layout_memory_limit),
    SLOT(Notes, without_peer_to_peer), SLOT(Notes, began_in_fp32),     SLOT(Notes, began_in_bf16),
};

// The printers of members put a comma first.
static void print_number(Buffer *out, const char *key, double number) {
    buffer_printf(out, ",\"%s\":", key);
    json_print_number(out, number);
}

static void print_document(Buffer *out, const char *key, const cJSON *document) {
    buffer_printf(out, ",\"%s\":", key);
    json_print(out, document);
}

static void print_artifacts(const Ledger *ledger, const char *id, bool exist, int64_t step, Buffer *out) {
    json_print_text_member(out, "artifacts_path", exist ? store_artifacts_path(ledger->store, id).text : NULL);
    print_number(out, "artifacts_step", exist && step != NO_STEP ? (double)step : NAN);
}

// NULL for null.
static cJSON *detach(cJSON *object, const char *key) {
    return json_get(object, key) ? cJSON_DetachItemFromObjectCaseSensitive(object, key) : NULL;
}

// What training has achieved, which a snapshot holds too.
static void print_achieved(const Job *job, Buffer *out) {
    for (const Slot *slot = EVALUATIONS; slot < EVALUATIONS + COUNT_OF(EVALUATIONS); slot++)
        print_document(out, slot->key, AT(cJSON *, &job->status, slot));
    const Progress *progress = &job->status.progress;
    buffer_printf(out, ",\"progress\":{\"step\":%lld", (long long)progress->step);
    print_number(out, "epoch", progress->epoch);
    for (CountKind kind = 0; kind < COUNT_KINDS; kind++)
        print_number(out, SEEN_COUNT_NAMES[kind], progress->seen[kind]);
    if (job->spec.has.command) {
        print_number(out, "num_examples", progress->num_examples);
        print_number(out, "total_steps", progress->total_steps);
    }
    print_number(out, "effective_batch_size", progress->effective_batch_size);
    print_number(out, "loss", progress->loss);
    print_number(out, "tokens_per_second", progress->tokens_per_second);
    print_number(out, "eta_seconds", progress->eta_seconds);
    buffer_append_text(out, "}");
}

static void read_achieved(Job *job, cJSON *object) {
    for (const Slot *slot = EVALUATIONS; slot < EVALUATIONS + COUNT_OF(EVALUATIONS); slot++) {
        cJSON_Delete(AT(cJSON *, &job->status, slot));
        AT(cJSON *, &job->status, slot) = detach(object, slot->key);
    }
    const cJSON *stored = json_get(object, "progress");
    Progress *progress = &job->status.progress;
    *progress = progress_at_start(&job->spec);
    if (!stored)
        return;
    progress_take(progress, stored);
    progress->num_examples = json_number(stored, "num_examples", NAN);
    progress->total_steps = json_number(stored, "total_steps", NAN);
    progress->effective_batch_size = json_number(stored, "effective_batch_size", NAN);
    progress->eta_seconds = json_number(stored, "eta_seconds", NAN);
}

// Leaves the object open.
static void print_status(const Job *job, Buffer *out) {
    const Status *status = &job->status;
    buffer_printf(out, "{\"id\":\"%s\",\"object\":\"job\"", job->id.text);
    json_print_text_member(out, "kind", job->spec.has.command ? "command" : "train");
    json_print_text_member(out, "name", job->spec.name);
    json_print_text_member(out, "state", job_state_name(job->state));
    buffer_printf(out, ",\"pausing\":%s,\"attempt\":%lld", status->pausing ? "true" : "false",
                  (long long)status->attempt);
    for (const Slot *slot = TIMES; slot < TIMES + COUNT_OF(TIMES); slot++)
        print_number(out, slot->key, AT(int64_t, status, slot) ? (double)AT(int64_t, status, slot) : NAN);
    for (const Slot *slot = DOCUMENTS; slot < DOCUMENTS + COUNT_OF(DOCUMENTS); slot++)
        print_document(out, slot->key, AT(cJSON *, status, slot));
    print_achieved(job, out);
    for (const Slot *slot = RARITIES; slot < RARITIES + COUNT_OF(RARITIES); slot++)
        if (AT(cJSON *, status, slot))
            print_document(out, slot->key, AT(cJSON *, status, slot));
}

void job_print_summary(const Job *job, const char *message, Buffer *out) {
    print_status(job, out);
    json_print_text_member(out, "message", message);
    print_document(out, "metadata", job->spec.metadata);
    print_artifacts(job->ledger, job->id.text, job->has_artifacts, job->artifacts_step, out);
    buffer_append_text(out, "}");
}

static void read_status(Job *job, cJSON *object) {
    Status *status = &job->status;
    status->pausing = json_bool(object, "pausing", false);
    status->attempt = json_integer(object, "attempt", 1);
    for (const Slot *slot = TIMES; slot < TIMES + COUNT_OF(TIMES); slot++)
        AT(int64_t, status, slot) = json_integer(object, slot->key, 0);
    for (const Slot *slot = DOCUMENTS; slot < DOCUMENTS + COUNT_OF(DOCUMENTS); slot++)
        AT(cJSON *, status, slot) = detach(object, slot->key);
    read_achieved(job, object);
    for (const Slot *slot = RARITIES; slot < RARITIES + COUNT_OF(RARITIES); slot++)
        AT(cJSON *, status, slot) = detach(object, slot->key);
}

static void print_notes(const Notes *notes, Buffer *out) {
    for (const Slot *slot = NOTES; slot < NOTES + COUNT_OF(NOTES); slot++)
        buffer_printf(out, "%s\"%s\":%lld", slot == NOTES ? "{" : ",", slot->key, (long long)AT(int64_t, notes, slot));
    buffer_append_text(out, "}");
}

static void read_notes(Notes *notes, const cJSON *object) {
    for (const Slot *slot = NOTES; slot < NOTES + COUNT_OF(NOTES); slot++)
        AT(int64_t, notes, slot) = json_integer(object, slot->key, 0);
}

bool job_to_row(const Job *job, JobText *text, JobRow *row) {
    print_status(job, &text->status);
    buffer_append_text(&text->status, "}");
    print_notes(&job->notes, &text->notes);
    *row = (JobRow){.id = job->id.text,
                    .ticket = job->ticket,
                    .state = job->state,
                    .has_artifacts = job->has_artifacts,
                    .needs_inputs = job_needs_inputs(job),
                    .artifacts_step = job->artifacts_step,
                    .export_step = job->export_step,
                    .best_step = job->best_step,
                    .results = job->results,
                    .created_at = job->status.created_at,
                    .finished_at = job->status.finished_at,
                    .status = text->status.data,
                    .notes = text->notes.data};
    return !text->status.failed && !text->notes.failed;
}

bool job_print_spec(const Job *job, JobText *text) {
    cJSON *spec = spec_to_json(&job->spec);
    json_print(&text->spec, spec);
    bool printed = spec && !text->spec.failed;
    cJSON_Delete(spec);
    return printed;
}

void job_text_free(JobText *text) {
    buffer_free(&text->status);
    buffer_free(&text->notes);
    buffer_free(&text->spec);
}

static cJSON *parse(const char *text, Error *error) {
    return json_parse(text, strlen(text), 4 * JSON_MAX_DEPTH, error);
}

bool job_from_row(Job *job, const JobRow *row, Error *error) {
    job->id = resource_id(row->id);
    job->ticket = row->ticket;
    job->state = row->state;
    job->has_artifacts = row->has_artifacts;
    job->artifacts_step = row->artifacts_step;
    job->export_step = row->export_step;
    job->best_step = row->best_step;
    job->results = row->results;
    if (job->state == JOB_STATE_COUNT)
        return fail(error, ERROR_INTERNAL, "%s has an unknown state in the database", row->id);
    cJSON *spec = parse(row->spec, error), *status = parse(row->status, error), *notes = parse(row->notes, error);
    bool whole = spec && status && notes && spec_load(spec, &job->spec, error);
    if (whole) {
        read_status(job, status);
        read_notes(&job->notes, notes);
    }
    cJSON_Delete(spec);
    cJSON_Delete(status);
    cJSON_Delete(notes);
    return whole || fail_within(error, ERROR_INTERNAL, "a job's row in the database is damaged");
}

void job_row_print(Ledger *ledger, const JobRow *row, Buffer *out) {
    size_t length = strlen(row->status);
    buffer_append(out, row->status, length ? length - 1 : 0); // leaves the object open
    bulletin_print(&ledger->bulletin, &row->ticket, row->state, row->export_step != NO_STEP, out);
    print_artifacts(ledger, row->id, row->has_artifacts, row->artifacts_step, out);
    buffer_append_text(out, ",\"spec\":");
    buffer_append_text(out, row->spec);
    buffer_append_text(out, "}");
}

char *job_take_snapshot(const Job *job, int64_t best_step) {
    Buffer text = {0};
    buffer_printf(&text, "{\"best_step\":%lld", (long long)best_step);
    print_achieved(job, &text);
    buffer_append_text(&text, "}");
    if (text.failed)
        buffer_free(&text);
    return text.data;
}

void job_restore_snapshot(Job *job, const char *snapshot) {
    cJSON *object = snapshot ? cJSON_Parse(snapshot) : NULL;
    job_require(job, object || !snapshot);
    job->best_step = json_integer(object, "best_step", NO_STEP);
    read_achieved(job, object);
    job_touch(job);
    cJSON_Delete(object);
}
