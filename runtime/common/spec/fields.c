#include "runtime/common/spec/fields.h"

#include <stdlib.h>
#include <string.h>

#define MEMBER(c_type, field, record) (*(c_type *)((char *)(record) + (field)->offset))
#define HAS(field, record) (*(bool *)((char *)(record) + (field)->has_offset))

int choice_index(const char *const *names, const char *name) {
    for (int i = 0; name && names[i]; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    return -1;
}

const Field *fields_find(const Field *table, const char *name) {
    for (const Field *field = table; field->name; field++)
        if (strcmp(field->name, name) == 0)
            return field;
    return NULL;
}

const Field *field_meant(const Field *table, const Field *field) {
    return field && field->role == FIELD_RENAMED ? fields_find(table, field->help) : field;
}

bool field_is_member(const Field *field) {
    return field->role == FIELD_USED || field->role == FIELD_FOLDED;
}

bool field_is_set(const Field *field, const void *record) {
    return field_is_member(field) && HAS(field, record);
}

// The section after this one in a list, or NULL.
static void *next_item(const Field *field, const void *item) {
    return field->item_size ? *(void *const *)item : NULL;
}

static void free_sections(const Field *field, void *first) {
    for (void *item = next_item(field, first), *next; item; item = next) {
        next = next_item(field, item);
        fields_free(field->section, item);
        free(item);
    }
    fields_free(field->section, first);
    memset(first, 0, field->item_size);
}

static bool read_section(const Field *field, const cJSON *value, void *section, Error *error) {
    return cJSON_IsString(value) ? field_set(fields_find(field->section, field->shorthand), value, section, error)
                                 : fields_read(field->section, value, section, error);
}

static bool read_sections(const Field *field, const cJSON *list, void *item, Error *error) {
    for (const cJSON *value = list->child; value; value = value->next, item = next_item(field, item))
        if (!read_section(field, value, item, error) ||
            (value->next && !(*(void **)item = calloc(1, field->item_size)) && !fail_memory(error)))
            return false;
    return true;
}

// A list of one is that one.
static cJSON *sections_to_json(const Field *field, const void *item) {
    if (!next_item(field, item))
        return fields_to_json(field->section, item, 0);
    cJSON *list = cJSON_CreateArray();
    for (; list && item; item = next_item(field, item))
        if (!cJSON_AddItemToArray(list, fields_to_json(field->section, item, 0))) {
            cJSON_Delete(list);
            return NULL;
        }
    return list;
}

void field_unset(const Field *field, void *record) {
    if (!field_is_set(field, record))
        return;
    HAS(field, record) = false;
    switch (field->type) {
    case FIELD_JSON:
        cJSON_Delete(MEMBER(cJSON *, field, record));
        MEMBER(cJSON *, field, record) = NULL;
        break;
    case FIELD_BOOLEAN:
        MEMBER(bool, field, record) = false;
        break;
    case FIELD_INTEGER:
        MEMBER(int64_t, field, record) = 0;
        break;
    case FIELD_NUMBER:
        MEMBER(double, field, record) = 0;
        break;
    case FIELD_STRING:
        free(MEMBER(char *, field, record));
        MEMBER(char *, field, record) = NULL;
        break;
    case FIELD_ENUM:
        MEMBER(unsigned, field, record) = 0;
        break;
    case FIELD_SECTION:
        free_sections(field, &MEMBER(char, field, record));
        break;
    }
}

void fields_free(const Field *table, void *record) {
    for (const Field *field = table; field->name; field++)
        field_unset(field, record);
}

static bool has_type(const Field *field, const cJSON *value) {
    const char *text = cJSON_GetStringValue(value);
    switch (field->type) {
    case FIELD_JSON:
        return true;
    case FIELD_BOOLEAN:
        return cJSON_IsBool(value);
    case FIELD_INTEGER:
        return json_is_integer(value) || (text && field->zero_name && strcmp(text, field->zero_name) == 0);
    case FIELD_NUMBER:
        return cJSON_IsNumber(value);
    case FIELD_STRING:
        return text;
    case FIELD_ENUM:
        return choice_index(field->choices, text) >= 0;
    case FIELD_SECTION:
        return cJSON_IsObject(value) || (text && field->shorthand) || (cJSON_IsArray(value) && field->item_size);
    }
    return false;
}

bool field_set(const Field *field, const cJSON *value, void *record, Error *error) {
    if (!has_type(field, value))
        return fail_field(error, ERROR_INVALID_SPEC, field->name, "%s has a value of the wrong type", field->name);
    field_unset(field, record);
    HAS(field, record) = true;
    switch (field->type) {
    case FIELD_JSON:
        return (MEMBER(cJSON *, field, record) = cJSON_Duplicate(value, true)) || fail_memory(error);
    case FIELD_BOOLEAN:
        MEMBER(bool, field, record) = cJSON_IsTrue(value);
        break;
    case FIELD_INTEGER:
        MEMBER(int64_t, field, record) = cJSON_IsNumber(value) ? (int64_t)value->valuedouble : 0;
        break;
    case FIELD_NUMBER:
        MEMBER(double, field, record) = value->valuedouble;
        break;
    case FIELD_STRING:
        return (MEMBER(char *, field, record) = strdup(value->valuestring)) || fail_memory(error);
    case FIELD_ENUM:
        MEMBER(unsigned, field, record) = (unsigned)choice_index(field->choices, value->valuestring);
        break;
    case FIELD_SECTION:
        return (cJSON_IsArray(value) ? read_sections : read_section)(field, value, &MEMBER(char, field, record), error);
    }
    return true;
}

bool fields_read(const Field *table, const cJSON *object, void *record, Error *error) {
    if (!cJSON_IsObject(object))
        return fail(error, ERROR_INVALID_SPEC, "expected a JSON object");
    for (const cJSON *value = object->child; value; value = value->next) {
        const Field *field = field_meant(table, fields_find(table, value->string));
        if (!field || !field_is_member(field))
            continue;
        if (cJSON_IsNull(value))
            HAS(field, record) |= (field->flags & FIELD_NULL_IS_ZERO) != 0;
        else if (!field_set(field, value, record, error))
            return false;
    }
    return true;
}

static bool set_default(const Field *field, void *record, Error *error) {
    cJSON *value = cJSON_Parse(field->fallback);
    bool set = value ? field_set(field, value, record, error) : fail_memory(error);
    cJSON_Delete(value);
    return set;
}

bool fields_fill(const Field *table, void *record, Error *error) {
    for (const Field *field = table; field->name; field++) {
        if (field->fallback && !field_is_set(field, record) && !set_default(field, record, error))
            return false;
        if (!field->section || !field_is_set(field, record))
            continue;
        void *item = &MEMBER(char, field, record);
        do {
            if (!fields_fill(field->section, item, error))
                return false;
        } while ((item = next_item(field, item)));
    }
    return true;
}

cJSON *field_to_json(const Field *field, const void *record) {
    if (!field_is_set(field, record))
        return cJSON_CreateNull();
    switch (field->type) {
    case FIELD_JSON:
        return cJSON_Duplicate(MEMBER(cJSON *, field, record), true);
    case FIELD_BOOLEAN:
        return cJSON_CreateBool(MEMBER(bool, field, record));
    case FIELD_INTEGER:
        return field->zero_name && MEMBER(int64_t, field, record) == 0
                   ? cJSON_CreateString(field->zero_name)
                   : cJSON_CreateNumber((double)MEMBER(int64_t, field, record));
    case FIELD_NUMBER:
        return cJSON_CreateNumber(MEMBER(double, field, record));
    case FIELD_STRING:
        return cJSON_CreateString(MEMBER(char *, field, record));
    case FIELD_ENUM:
        return cJSON_CreateString(field->choices[MEMBER(unsigned, field, record)]);
    case FIELD_SECTION:
        return sections_to_json(field, &MEMBER(char, field, record));
    }
    return NULL;
}

cJSON *fields_to_json(const Field *table, const void *record, unsigned except) {
    cJSON *object = cJSON_CreateObject();
    for (const Field *field = table; object && field->name; field++) {
        if (field->role != FIELD_USED || field->flags & except ||
            (field->flags & FIELD_PRINTED_IF_SET && !field_is_set(field, record)))
            continue;
        cJSON *value = field_to_json(field, record);
        if (!cJSON_AddItemToObjectCS(object, field->name, value)) {
            cJSON_Delete(object);
            return NULL;
        }
    }
    return object;
}
