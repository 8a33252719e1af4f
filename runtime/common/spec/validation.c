#include "runtime/common/spec/validation.h"

#include <stdio.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/common/spec/foreign_names.h"
#include "runtime/common/spec/nearest_field.h"

enum { QUOTE_LIMIT = 80 };

typedef struct {
    const Field *root;
    Review *review;
} Validation;

static void review_object(const Validation *validation, const Field *table, const char *section, cJSON *object);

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
               fields_expected(path,
                               field->shorthand                        ? "a string or an object"
                               : field->flags & FIELD_MAY_BE_JSON_TEXT ? "an object, or one as JSON text"
                                                                       : "an object",
                               value, error);
    }
}

// These three say whether the value can be read.

static bool review_value(const Validation *validation, const Field *field, const char *path, cJSON *value) {
    if (field->shorthand && cJSON_IsString(value))
        return review_value(validation, fields_find(field->section, field->shorthand),
                            field_path(path, field->shorthand).text, value);
    Error fault;
    if (!(field->schema || check_type(field, path, value, &fault)) ||
        (field->check && !field->check(value, path, &fault))) {
        review_add_fault(validation->review, &fault);
        return false;
    }
    if (field->section)
        review_object(validation, field->section, path, value);
    return true;
}

static bool review_items(const Validation *validation, const Field *field, const char *path, cJSON *list) {
    int count = cJSON_GetArraySize(list), index = 0;
    if (count < 1 || count > FIELD_MAX_ITEMS) {
        review_refuse(validation->review, path, "%s has %d items, and a list may have 1 to %d", path, count,
                      FIELD_MAX_ITEMS);
        return false;
    }
    bool readable = true;
    for (cJSON *item = list->child; item; item = item->next)
        readable &= review_value(validation, field, field_item_path(path, index++).text, item);
    return readable;
}

static bool review_member(const Validation *validation, const Field *field, const char *section, cJSON *object,
                          cJSON *value) {
    FieldPath path = field_path(section, value->string);
    const cJSON *namesake = json_get(object, field->name);
    if (namesake && namesake != value && !cJSON_Compare(value, namesake, true)) {
        review_refuse(validation->review, path.text, "%s is another name for %s, and their values differ", path.text,
                      field_path(section, field->name).text);
        return false;
    }
    return (field->item_size && cJSON_IsArray(value) ? review_items : review_value)(validation, field, path.text,
                                                                                    value);
}

// These two doubt the field that was meant as well: that it is missing would only be the same fault again.

static void advise(const Validation *validation, const ForeignName *foreign, Buffer *hint) {
    if (foreign->advice)
        buffer_printf(hint, "; %s", foreign->advice);
    else
        buffer_printf(hint, "; use %s", foreign->field);
    if (foreign->field)
        review_doubt(validation->review, foreign->field);
}

static void offer_nearest(const Validation *validation, const char *section, const char *name, Buffer *hint) {
    NearestField nearest = nearest_field(validation->root, section, name);
    if (!nearest.field)
        return;
    bool refused = nearest.field->role == FIELD_REFUSED, misplaced = strcmp(nearest.field->name, name) == 0;
    buffer_printf(hint, "; %s %s", misplaced && !refused ? "use" : "the nearest is", nearest.path.text);
    if (refused && nearest.field->help)
        buffer_printf(hint, " (%s)", nearest.field->help);
    review_doubt(validation->review, nearest.path.text);
}

static void refuse_name(const Validation *validation, const char *section, const char *name) {
    const ForeignName *foreign = foreign_name_find(name);
    Buffer hint = {0};
    if (foreign)
        advise(validation, foreign, &hint);
    else
        offer_nearest(validation, section, name, &hint);
    FieldPath path = field_path(section, name);
    review_refuse(validation->review, path.text, "%s is not a known field%s", path.text, buffer_text(&hint));
    buffer_free(&hint);
}

static void review_name(const Validation *validation, const Field *table, const char *section, const cJSON *value) {
    const Field *field = fields_find(table, value->string);
    // Null asks for nothing, under another trainer's name as under ours.
    if (cJSON_IsNull(value) && (field || foreign_name_find(value->string)))
        return;
    FieldPath path = field_path(section, value->string);
    Error fault;
    if (!field)
        refuse_name(validation, section, value->string);
    else if (field->role == FIELD_IGNORED)
        review_ignore(validation->review, path.text, field->help);
    else if (field->role == FIELD_REFUSED && !check_neutral(field, path.text, value, &fault))
        review_add_fault(validation->review, &fault);
}

// Gives the member that takes the text's place, or the text itself if it holds no object.
static cJSON *unpack_json_text(cJSON *object, cJSON *text) {
    Error error;
    cJSON *value = json_parse(text->valuestring, strlen(text->valuestring), JSON_MAX_DEPTH, &error);
    if (cJSON_IsObject(value) && cJSON_ReplaceItemInObjectCaseSensitive(object, text->string, value))
        return value;
    cJSON_Delete(value);
    return text;
}

// A name that is unknown or not implemented is told before any value that is wrong.
static void review_object(const Validation *validation, const Field *table, const char *section, cJSON *object) {
    Review *review = validation->review;
    for (const cJSON *value = object->child; value && !review_is_full(review); value = value->next)
        review_name(validation, table, section, value);
    for (cJSON *value = object->child, *next; value; value = next) {
        next = value->next;
        const Field *field = review_is_full(review) ? NULL : field_meant(table, fields_find(table, value->string));
        if (field && (cJSON_IsNull(value) || !field_is_member(field)))
            continue;
        if (field && field->flags & FIELD_MAY_BE_JSON_TEXT && cJSON_IsString(value))
            value = unpack_json_text(object, value);
        if (field && review_member(validation, field, section, object, value))
            continue;
        if (field)
            review_doubt(review, field_path(section, field->name).text);
        cJSON_Delete(cJSON_DetachItemViaPointer(object, value));
    }
}

void fields_review(const Field *table, cJSON *object, Review *review) {
    if (cJSON_IsObject(object))
        review_object(&(Validation){table, review}, table, "", object);
    else
        review_refuse(review, "", "expected a JSON object");
}

bool fields_validate(const Field *table, cJSON *object, Error *error) {
    Review review = review_begin(NULL, error);
    fields_review(table, object, &review);
    return review_end(&review);
}
