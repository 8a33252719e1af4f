#include "runtime/common/spec/validation.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/common/spec/nearest_field.h"

enum { QUOTE_LIMIT = 80 };

typedef struct {
    const Field *root;
    cJSON *warnings;
    Error *error;
} Validation;

static bool check_object(const Validation *validation, const Field *table, const char *section, const cJSON *object);

void fields_warn(cJSON *warnings, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    utf8_repair(text, strlen(text));
    if (warnings)
        cJSON_AddItemToArray(warnings, cJSON_CreateString(text));
}

static Buffer quote(const cJSON *value) {
    Buffer text = {0};
    json_print(&text, value);
    if (text.length > QUOTE_LIMIT) {
        text.length = utf8_valid_prefix(text.data, QUOTE_LIMIT);
        buffer_append_text(&text, "...");
    }
    return text;
}

bool fields_expected(const char *path, const char *expected, const cJSON *value, Error *error) {
    Buffer given = quote(value);
    fail_spec(error, path, "%s must be %s, not %s", path, expected, buffer_text(&given));
    buffer_free(&given);
    return false;
}

bool fields_expected_choice(const char *path, const char *const *choices, const char *otherwise, const cJSON *value,
                            Error *error) {
    Buffer expected = {0};
    for (const char *const *choice = choices; *choice; choice++)
        buffer_printf(&expected, "%s\"%s\"%s", expected.length ? ", " : "one of [", *choice, choice[1] ? "" : "]");
    if (otherwise)
        buffer_printf(&expected, " or %s", otherwise);
    fields_expected(path, buffer_text(&expected), value, error);
    buffer_free(&expected);
    return false;
}

bool fields_is_text(const cJSON *value) {
    return cJSON_IsString(value) && *value->valuestring;
}

static bool is_listed(const char *list_json, const cJSON *value) {
    cJSON *list = cJSON_Parse(list_json);
    bool listed = false;
    for (const cJSON *item = list ? list->child : NULL; item && !listed; item = item->next)
        listed = cJSON_Compare(item, value, true);
    cJSON_Delete(list);
    return listed;
}

static bool check_neutral(const Field *field, const char *path, const cJSON *value, Error *error) {
    if (field->neutral && is_listed(field->neutral, value))
        return true;
    Buffer given = quote(value);
    fail_spec(error, path, "%s = %s is not implemented%s%s", path, buffer_text(&given), field->help ? "; " : "",
              field->help ? field->help : "");
    buffer_free(&given);
    return false;
}

static bool check_number(const Field *field, const char *path, const cJSON *value, Error *error) {
    FieldRange range = field->range;
    bool whole = field->type == FIELD_INTEGER;
    double number = value->valuedouble;
    if ((whole ? json_is_integer(value) : cJSON_IsNumber(value)) &&
        (range.above ? number > range.minimum : number >= range.minimum) &&
        (range.below ? number < range.maximum : number <= range.maximum))
        return true;
    char expected[160];
    snprintf(expected, sizeof expected, "%s, %s %.16g and %s %.16g", whole ? "a whole number" : "a number",
             range.above ? "above" : "at least", range.minimum, range.below ? "below" : "at most", range.maximum);
    return fields_expected(path, expected, value, error);
}

static bool check_type(const Field *field, const char *path, const cJSON *value, Error *error) {
    if (field->choices)
        return choice_index(field->choices, cJSON_GetStringValue(value)) >= 0 ||
               fields_expected_choice(path, field->choices, NULL, value, error);
    switch (field->type) {
    case FIELD_BOOLEAN:
        return cJSON_IsBool(value) || fields_expected(path, "true or false", value, error);
    case FIELD_INTEGER:
    case FIELD_NUMBER:
        return check_number(field, path, value, error);
    case FIELD_STRING:
        return fields_is_text(value) || fields_expected(path, "a string that is not empty", value, error);
    default:
        return cJSON_IsObject(value) ||
               fields_expected(path, field->shorthand ? "a string or an object" : "an object", value, error);
    }
}

static bool check_value(const Validation *validation, const Field *field, const char *path, const cJSON *value) {
    if (field->shorthand && cJSON_IsString(value))
        return check_value(validation, fields_find(field->section, field->shorthand),
                           field_path(path, field->shorthand).text, value);
    return (field->schema || check_type(field, path, value, validation->error)) &&
           (!field->check || field->check(value, path, validation->error)) &&
           (!field->section || check_object(validation, field->section, path, value));
}

static bool check_items(const Validation *validation, const Field *field, const char *path, const cJSON *list) {
    int count = cJSON_GetArraySize(list), index = 0;
    if (count < 1 || count > FIELD_MAX_ITEMS)
        return fail_spec(validation->error, path, "%s has %d items, and a list may have 1 to %d", path, count,
                         FIELD_MAX_ITEMS);
    for (const cJSON *item = list->child; item; item = item->next)
        if (!check_value(validation, field, field_item_path(path, index++).text, item))
            return false;
    return true;
}

// A name that is unknown or not implemented is told before any value that is wrong.
static bool check_name(const Validation *validation, const Field *table, const char *section, const cJSON *value) {
    const Field *field = fields_find(table, value->string);
    FieldPath path = field_path(section, value->string);
    if (!field)
        return fail_spec(validation->error, path.text, "%s is not a known field; the nearest is %s", path.text,
                         nearest_field(validation->root, section, value->string).text);
    if (cJSON_IsNull(value))
        return true;
    if (field->role == FIELD_IGNORED)
        fields_warn(validation->warnings, "%s is ignored: %s", path.text,
                    field->help ? field->help : "it cannot change the result");
    return field->role != FIELD_REFUSED || check_neutral(field, path.text, value, validation->error);
}

static bool check_object(const Validation *validation, const Field *table, const char *section, const cJSON *object) {
    for (const cJSON *value = object->child; value; value = value->next)
        if (!check_name(validation, table, section, value))
            return false;
    for (const cJSON *value = object->child; value; value = value->next) {
        const Field *field = field_meant(table, fields_find(table, value->string));
        if (cJSON_IsNull(value) || !field_is_member(field))
            continue;
        FieldPath path = field_path(section, value->string);
        const cJSON *namesake = json_get(object, field->name);
        if (namesake && namesake != value && !cJSON_Compare(value, namesake, true))
            return fail_spec(validation->error, path.text, "%s is another name for %s, and their values differ",
                             path.text, field_path(section, field->name).text);
        if (!(field->item_size && cJSON_IsArray(value) ? check_items : check_value)(validation, field, path.text,
                                                                                    value))
            return false;
    }
    return true;
}

bool fields_validate(const Field *table, const cJSON *object, cJSON *warnings, Error *error) {
    if (!cJSON_IsObject(object))
        return fail(error, ERROR_INVALID_SPEC, "expected a JSON object");
    return check_object(&(Validation){table, warnings, error}, table, "", object);
}
