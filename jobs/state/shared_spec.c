#include "jobs/state/shared_spec.h"

#include <string.h>

static void cut_to_last_part(char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        path[--end] = '\0';
    const char *last = strrchr(path, '/') + 1;
    memmove(path, last, strlen(last) + 1);
}

static bool is_default(const Field *field, const cJSON *value) {
    cJSON *fallback = field->fallback ? cJSON_Parse(field->fallback) : NULL;
    bool same = cJSON_IsNull(value) || cJSON_Compare(value, fallback, true);
    cJSON_Delete(fallback);
    return same;
}

static void prune(const Field *table, cJSON *object) {
    for (cJSON *value = object->child, *next; value; value = next) {
        next = value->next;
        if (cJSON_IsArray(object)) {
            prune(table, value);
            continue;
        }
        const Field *field = fields_find(table, value->string);
        if (field->type == FIELD_SECTION)
            prune(field->section, value);
        else if (field->flags & FIELD_NAMES_INPUT && cJSON_IsString(value) && value->valuestring[0] == '/')
            cut_to_last_part(value->valuestring);
        if (is_default(field, value))
            cJSON_Delete(cJSON_DetachItemViaPointer(object, value));
    }
}

// What a command takes too, or a resume may change, is about the running of a job: its webhook, its workers and so on.
cJSON *spec_to_shared_json(const Spec *spec) {
    cJSON *json = fields_to_json(SPEC_FIELDS, spec, FIELD_FOR_ALL | FIELD_FOR_COMMANDS | FIELD_RESUMABLE);
    if (json)
        prune(SPEC_FIELDS, json);
    return json;
}
