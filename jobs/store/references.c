#include "jobs/store/references.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *text, *param;
    ResourceId id;
    int64_t step; // or NO_STEP
    const Referrer *referrer;
} Reference;

// Whether the text is `prefix`, letters and digits, and perhaps "@" and a number.
static bool parse(const char *text, const char *prefix, Reference *reference) {
    size_t length = strlen(prefix);
    if (strncmp(text, prefix, length) != 0)
        return false;
    while (isalnum((unsigned char)text[length]))
        length++;
    if (length >= sizeof reference->id.text)
        return false;
    reference->text = text;
    reference->id = (ResourceId){0};
    memcpy(reference->id.text, text, length);
    char *end = NULL;
    bool has_step = text[length] == '@' && isdigit((unsigned char)text[length + 1]);
    reference->step = has_step ? strtoll(text + length + 1, &end, 10) : NO_STEP;
    return !*(has_step ? end : text + length);
}

bool reference_parse_job(const char *text, ResourceId *id, int64_t *step) {
    Reference reference;
    if (!parse(text, "job-", &reference))
        return false;
    *id = reference.id;
    *step = reference.step;
    return true;
}

// A name that only looks like an id may be one of the user's files.
static bool accept_unknown(const Reference *reference, const char *what, Error *error) {
    Path path;
    PathKind kind;
    if (!path_format(&path, error, "%s/%s", reference->referrer->base_folder, reference->text) ||
        !path_inspect(path.text, &kind, error))
        return false;
    return kind != PATH_ABSENT || fail_field(error, ERROR_INVALID_SPEC, reference->param, "%s: there is no %s %s",
                                             reference->param, what, reference->id.text);
}

static bool add_pair(cJSON *found, const Reference *reference, const char *key, const char *value,
                     const char *second_key, const char *second_value, Error *error) {
    cJSON *entry = cJSON_CreateObject();
    return (json_set(found, reference->text, entry) && cJSON_AddStringToObject(entry, key, value) &&
            cJSON_AddStringToObject(entry, second_key, second_value)) ||
           fail_memory(error);
}

static bool resolve_file(const Store *store, Database *database, const Reference *reference, cJSON *found,
                         Error *error) {
    // An upload that has expired is kept for the jobs that named it in time.
    SqlRow *file = database_query(database, "SELECT filename FROM files WHERE id = ? AND (expires_at <= ?) IS NOT 1",
                                  sql_text(reference->text), sql_integer(reference->referrer->named_at));
    if (!file)
        return accept_unknown(reference, "uploaded file", error);
    Path path = store_path(store, "files/%s", reference->id.text);
    return add_pair(found, reference, "path", path.text, "filename", row_text(file, 0), error);
}

static bool resolve_job(const Store *store, Database *database, const Reference *reference, cJSON *found,
                        Error *error) {
    const char *id = reference->id.text, *param = reference->param;
    SqlRow *job = database_query(database,
                                 "SELECT state, has_artifacts, EXISTS (SELECT 1 FROM checkpoints"
                                 " WHERE job = number AND step = ?) FROM jobs WHERE id = ?",
                                 sql_integer(reference->step), sql_text(id));
    if (!job)
        return accept_unknown(reference, "job", error);
    if (reference->step == NO_STEP && !row_integer(job, 1))
        return fail_field(error, ERROR_INVALID_SPEC, param,
                          "%s: %s (%s) has no artifacts; name one of its checkpoints, as %s@STEP", param, id,
                          row_text(job, 0), id);
    if (reference->step != NO_STEP && !row_integer(job, 2))
        return fail_field(error, ERROR_INVALID_SPEC, param, "%s: %s has no checkpoint at step %lld", param, id,
                          (long long)reference->step);
    Path folder = store_path(store, "jobs/%s", id);
    Path weights = reference->step == NO_STEP ? store_artifacts_path(store, id)
                                              : store_checkpoint_path(store, id, reference->step);
    return add_pair(found, reference, "job_folder", folder.text, "weights_folder", weights.text, error);
}

static bool resolve_files(const Store *store, Database *database, const Referrer *referrer, const char *name,
                          const DatasetSpec *first, cJSON *found, Error *error) {
    for (const DatasetSpec *dataset = first; dataset && dataset->path; dataset = dataset->next) {
        FieldPath param = dataset_param(name, first, dataset);
        Reference reference = {.param = param.text, .referrer = referrer};
        if (parse(dataset->path, "file-", &reference) && !resolve_file(store, database, &reference, found, error))
            return false;
    }
    return true;
}

cJSON *references_resolve(const Store *store, Database *database, const Referrer *referrer, Error *error) {
    const Spec *spec = referrer->spec;
    const char *const jobs[][2] = {
        {"model", spec_model_name(spec)}, {"tokenizer", spec->tokenizer}, {"lora.from", spec->lora.from}};
    cJSON *found = cJSON_CreateObject();
    bool resolved = found || fail_memory(error);
    for (size_t i = 0; resolved && i < COUNT_OF(jobs); i++) {
        Reference reference = {.param = jobs[i][0], .referrer = referrer};
        if (jobs[i][1] && parse(jobs[i][1], "job-", &reference))
            resolved = resolve_job(store, database, &reference, found, error);
    }
    resolved = resolved &&
               resolve_files(store, database, referrer, "train_dataset", &spec->train_dataset, found, error) &&
               resolve_files(store, database, referrer, "eval_dataset", &spec->eval_dataset, found, error);
    if (resolved)
        return found;
    cJSON_Delete(found);
    return NULL;
}

cJSON *references_find(Store *store, const Referrer *referrer, Error *error) {
    Database *database = store_begin_read(store, error);
    if (!database)
        return NULL;
    cJSON *found = references_resolve(store, database, referrer, error);
    if (store_end_read(store, database, found, error))
        return found;
    cJSON_Delete(found);
    return NULL;
}

void references_record(Database *database, int64_t job, const cJSON *references) {
    Reference reference;
    for (const cJSON *entry = references->child; entry; entry = entry->next)
        if (parse(entry->string, "file-", &reference) || parse(entry->string, "job-", &reference))
            database_query(database, "INSERT OR IGNORE INTO uses (source, step, job) VALUES (?, ?, ?)",
                           sql_text(reference.id.text), sql_integer(reference.step), sql_integer(job));
}

bool reference_is_free(Database *database, const char *id, int64_t last_step, Error *error) {
    SqlRow *user =
        database_query(database, REFERENCE_READERS, sql_text(id), sql_integer(NO_STEP), sql_integer(last_step));
    return !user || fail(error, ERROR_CONFLICT, "%s has yet to read %s; let it be prepared, or delete it",
                         row_text(user, 0), id);
}

bool references_allow_removal(Store *store, const char *id, int64_t last_step, Error *error) {
    Database *database = store_begin_read(store, error);
    return database && store_end_read(store, database, reference_is_free(database, id, last_step, error), error);
}
