#include "runtime/common/spec/fields.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/utf8.h"

enum { NAME_LIMIT = 64, QUOTE_LIMIT = 80 };

typedef struct {
    const Field *root;
    cJSON *warnings;
    Error *error;
} Walk;

typedef struct {
    char text[128];
} FieldPath;

static cJSON *normalize_object(const Walk *walk, const Field *table, const char *parent, const cJSON *object);

static FieldPath join(const char *parent, const char *name) {
    FieldPath path;
    snprintf(path.text, sizeof path.text, "%.40s%s%.80s", parent, *parent ? "." : "", name);
    return path;
}

const Field *fields_find(const Field *table, const char *name) {
    for (const Field *field = table; field->name; field++)
        if (strcmp(field->name, name) == 0)
            return field;
    return NULL;
}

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

bool fields_is_among(const char *const *names, const char *name) {
    while (name && *names && strcmp(*names, name) != 0)
        names++;
    return name && *names;
}

bool fields_is_names(const cJSON *value) {
    if (!value || !cJSON_IsArray(value))
        return false;
    for (const cJSON *item = value->child; item; item = item->next)
        if (!cJSON_IsString(item) || !*item->valuestring)
            return false;
    return true;
}

// Levenshtein distance from the start of what was typed, whatever its letter case.
static int64_t edit_distance(const char *typed, const char *name) {
    int64_t row[NAME_LIMIT + 1];
    size_t length = strnlen(typed, NAME_LIMIT);
    for (size_t j = 0; j <= length; j++)
        row[j] = (int64_t)j;
    for (; *name; name++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            int64_t substitution = diagonal + (tolower((unsigned char)typed[j - 1]) != *name);
            diagonal = row[j];
            row[j] = min_i64(substitution, min_i64(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

// Whether what was typed is the name's initials (lr) or some of its words (num_epochs).
static bool abbreviates(const char *typed, const char *name) {
    char initials[NAME_LIMIT] = {name[0]};
    for (size_t count = 1, i = 0; name[i] && count < NAME_LIMIT - 1; i++)
        if (name[i] == '_')
            initials[count++] = name[i + 1];
    if (strcasecmp(typed, initials) == 0)
        return true;
    for (size_t length; *typed; typed += length + (typed[length] == '_'))
        if ((length = strcspn(typed, "_")) < 3 || !memmem(name, strlen(name), typed, length))
            return false;
    return true;
}

typedef struct {
    int64_t cost;
    FieldPath path;
} Suggestion;

// A name in the wrong object is a likely slip, so all tables are searched; the one in use wins a tie.
static void suggest(const Field *table, const char *parent, const char *typed, const char *typed_in, Suggestion *best) {
    bool here = strcmp(parent, typed_in) == 0;
    for (const Field *field = table; field->name; field++) {
        int64_t distance = edit_distance(typed, field->name);
        bool close = distance <= (strlen(typed) > 3);
        if (distance > 1 && field->role == FIELD_USED && abbreviates(typed, field->name)) {
            distance = 2;
            close = true;
        }
        int64_t cost = 2 * distance + !here + (field->role != FIELD_USED);
        if (cost < best->cost && (here || close))
            *best = (Suggestion){cost, join(parent, field->name)};
        if (field->section)
            suggest(field->section, field->name, typed, typed_in, best);
    }
}

static bool refuse_unknown(const Walk *walk, const char *parent, const char *name) {
    FieldPath path = join(parent, name);
    Suggestion nearest = {.cost = INT64_MAX};
    suggest(walk->root, "", name, parent, &nearest);
    return fail_spec(walk->error, path.text, "%s is not a known field; the nearest is %s", path.text,
                     nearest.path.text);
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

static bool check_choice(const Field *field, const char *path, const cJSON *value, Error *error) {
    char expected[256];
    snprintf(expected, sizeof expected, "one of %s", field->choices);
    return is_listed(field->choices, value) || fields_expected(path, expected, value, error);
}

static bool check_type(const Field *field, const char *path, const cJSON *value, Error *error) {
    switch (field->type) {
    case FIELD_BOOLEAN:
        return cJSON_IsBool(value) || fields_expected(path, "true or false", value, error);
    case FIELD_INTEGER:
    case FIELD_NUMBER:
        return check_number(field, path, value, error);
    case FIELD_STRING:
        return (cJSON_IsString(value) && *value->valuestring) ||
               fields_expected(path, "a string that is not empty", value, error);
    case FIELD_CHOICE:
        return check_choice(field, path, value, error);
    case FIELD_NAMES:
        return fields_is_names(value) || fields_expected(path, "a list of strings that are not empty", value, error);
    case FIELD_OBJECT:
    case FIELD_SECTION:
        return cJSON_IsObject(value) ||
               fields_expected(path, field->shorthand ? "a string or an object" : "an object", value, error);
    case FIELD_CUSTOM:
        break;
    }
    return true;
}

// Deals with the members that the result will not hold.
static bool screen_member(const Walk *walk, const Field *table, const char *parent, const cJSON *member) {
    const Field *field = fields_find(table, member->string);
    if (!field)
        return refuse_unknown(walk, parent, member->string);
    if (cJSON_IsNull(member))
        return true;
    FieldPath path = join(parent, field->name);
    if (field->role == FIELD_IGNORED)
        fields_warn(walk->warnings, "%s is ignored: %s", path.text,
                    field->help ? field->help : "it cannot change the result");
    return field->role != FIELD_REFUSED || check_neutral(field, path.text, member, walk->error);
}

// Finds the member that sets the field, under any of its spellings.
static bool find_given(const Walk *walk, const Field *table, const Field *field, const char *parent,
                       const cJSON *object, const cJSON **given) {
    *given = json_get(object, field->name);
    for (const Field *other = table; other->name; other++) {
        bool same = other->role == FIELD_RENAMED && strcmp(other->help, field->name) == 0;
        const cJSON *value = same ? json_get(object, other->name) : NULL;
        if (value && *given && !cJSON_Compare(value, *given, true))
            return fail_spec(walk->error, join(parent, other->name).text,
                             "%s is another name for %s, and their values differ", join(parent, other->name).text,
                             join(parent, field->name).text);
        if (value)
            *given = value;
    }
    return true;
}

static bool store_section(const Walk *walk, const Field *field, const cJSON *given, cJSON *result) {
    cJSON *section = normalize_object(walk, field->section, field->name, given);
    return section && (json_set(result, field->name, section) || fail_memory(walk->error));
}

static bool store_shorthand(const Walk *walk, const Field *field, const cJSON *given, cJSON *result) {
    cJSON *longhand = cJSON_CreateObject();
    bool stored = cJSON_AddStringToObject(longhand, field->shorthand, given->valuestring)
                      ? store_section(walk, field, longhand, result)
                      : fail_memory(walk->error);
    cJSON_Delete(longhand);
    return stored;
}

static bool store_field(const Walk *walk, const Field *field, const char *parent, const cJSON *given, cJSON *result) {
    if (given && field->shorthand && cJSON_IsString(given))
        return store_shorthand(walk, field, given, result);
    if (given) {
        FieldPath path = join(parent, given->string);
        if (!check_type(field, path.text, given, walk->error) ||
            (field->check && !field->check(given, path.text, walk->error)))
            return false;
    }
    if (field->section && (given || field->fallback))
        return store_section(walk, field, given, result);
    cJSON *value = given ? cJSON_Duplicate(given, true) : cJSON_Parse(field->fallback ? field->fallback : "null");
    return json_set(result, field->name, value) || fail_memory(walk->error);
}

static bool fill_object(const Walk *walk, const Field *table, const char *parent, const cJSON *object, cJSON *result) {
    for (const cJSON *member = object ? object->child : NULL; member; member = member->next)
        if (!screen_member(walk, table, parent, member))
            return false;
    for (const Field *field = table; field->name; field++) {
        if (field->role != FIELD_USED && field->role != FIELD_FOLDED)
            continue;
        const cJSON *given;
        if (!find_given(walk, table, field, parent, object, &given))
            return false;
        if ((given || field->role == FIELD_USED) && !store_field(walk, field, parent, given, result))
            return false;
    }
    return true;
}

static cJSON *normalize_object(const Walk *walk, const Field *table, const char *parent, const cJSON *object) {
    cJSON *result = cJSON_CreateObject();
    if (result ? fill_object(walk, table, parent, object, result) : fail_memory(walk->error))
        return result;
    cJSON_Delete(result);
    return NULL;
}

cJSON *fields_normalize(const Field *table, const cJSON *object, cJSON *warnings, Error *error) {
    if (cJSON_IsObject(object))
        return normalize_object(&(Walk){table, warnings, error}, table, "", object);
    error_set(error, ERROR_INVALID_SPEC, "expected a JSON object");
    return NULL;
}
