#include "jobs/references.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "jobs/internal.h"

typedef struct {
    const char *text, *param;
    ResourceId id;
    int64_t step; // or NO_STEP
    int64_t named_at;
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

// A name that only looks like an id may be one of the user's files.
static bool accept_unknown(const Jobs *jobs, const Reference *reference, const char *what, Error *error) {
    Path path;
    PathKind kind;
    if (!path_format(&path, error, "%s/%s", json_string(jobs->user_paths, "base_folder", "."), reference->text) ||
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

static bool resolve_file(Jobs *jobs, Database *database, const Reference *reference, cJSON *found, Error *error) {
    // An upload that has expired is kept for the jobs that named it in time.
    Row *file = database_query(database, "SELECT filename FROM files WHERE id = ? AND (expires_at <= ?) IS NOT 1",
                               sql_text(reference->text), sql_integer(reference->named_at));
    if (!file)
        return accept_unknown(jobs, reference, "uploaded file", error);
    Path path = store_path(jobs->store, "files/%s", reference->id.text);
    return add_pair(found, reference, "path", path.text, "filename", row_text(file, 0), error);
}

static bool resolve_job(Jobs *jobs, Database *database, const Reference *reference, cJSON *found, Error *error) {
    const char *id = reference->id.text, *param = reference->param;
    Row *job = database_query(database,
                              "SELECT state, has_artifacts, EXISTS (SELECT 1 FROM checkpoints"
                              " WHERE job = number AND step = ?) FROM jobs WHERE id = ?",
                              sql_integer(reference->step), sql_text(id));
    if (!job)
        return accept_unknown(jobs, reference, "job", error);
    if (reference->step == NO_STEP && !row_integer(job, 1))
        return fail_field(error, ERROR_INVALID_SPEC, param,
                          "%s: %s (%s) has no artifacts; name one of its checkpoints, as %s@STEP", param, id,
                          row_text(job, 0), id);
    if (reference->step != NO_STEP && !row_integer(job, 2))
        return fail_field(error, ERROR_INVALID_SPEC, param, "%s: %s has no checkpoint at step %lld", param, id,
                          (long long)reference->step);
    Path folder = store_path(jobs->store, "jobs/%s", id);
    Path weights = reference->step == NO_STEP ? store_path(jobs->store, "jobs/%s/artifacts", id)
                                              : store_checkpoint_path(jobs->store, id, reference->step);
    return add_pair(found, reference, "job_folder", folder.text, "weights_folder", weights.text, error);
}

cJSON *references_resolve(Jobs *jobs, Database *database, const cJSON *spec, int64_t named_at, Error *error) {
    static const struct {
        const char *param, *parent, *key;
        bool is_file;
    } FIELDS[] = {
        {"model", NULL, "model", false},
        {"tokenizer", NULL, "tokenizer", false},
        {"lora.from", "lora", "from", false},
        {"train_dataset", "train_dataset", "path", true},
        {"eval_dataset", "eval_dataset", "path", true},
    };
    cJSON *found = cJSON_CreateObject();
    bool resolved = found || fail_memory(error);
    for (size_t i = 0; resolved && i < COUNT_OF(FIELDS); i++) {
        const cJSON *parent = FIELDS[i].parent ? json_get(spec, FIELDS[i].parent) : spec;
        Reference reference = {.param = FIELDS[i].param, .named_at = named_at};
        if (parse(json_string(parent, FIELDS[i].key, ""), FIELDS[i].is_file ? "file-" : "job-", &reference))
            resolved = (FIELDS[i].is_file ? resolve_file : resolve_job)(jobs, database, &reference, found, error);
    }
    if (resolved)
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

bool reference_is_free(Database *database, const char *id, int64_t first_step, int64_t last_step, Error *error) {
    Row *user =
        database_query(database, REFERENCE_READERS, sql_text(id), sql_integer(first_step), sql_integer(last_step));
    return !user || fail(error, ERROR_CONFLICT, "%s has yet to read %s; let it be prepared, or delete it",
                         row_text(user, 0), id);
}
