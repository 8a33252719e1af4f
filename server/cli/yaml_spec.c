// YAML 1.1 and 1.2 give `no`, 2e-5 and 010 different types, and neither knows that `run_name: 1.10` is text. So the
// field decides what a plain scalar is, and where no field does, one that the two disagree on is refused.
#include "server/cli/yaml_spec.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/yaml_reader.h"
#include "runtime/common/spec/spec.h"
#include "server/text.h"

#define DIGITS "0123456789"
#define NO_BREAK_SPACE "\xc2\xa0"

static const YamlOptions SPEC_YAML = {ERROR_INVALID_SPEC, .max_values = SPEC_MAX_BYTES / 2, .max_bytes = SPEC_MAX_BYTES,
                                      .max_depth = JSON_MAX_DEPTH, .strict = true};

typedef enum {
    SCALAR_TEXT,
    SCALAR_OF_FIELD, // yes is true: the server refuses whatever its field cannot take
    SCALAR_FREE,     // in an object that is passed on, such as model_config
} ScalarUse;

// 1 or 0, or -1 for a word that is not one of the pair.
static int truth_of(const char *word, const char *yes, const char *no) {
    return strcasecmp(word, yes) == 0 ? 1 : strcasecmp(word, no) == 0 ? 0 : -1;
}

static bool refuse(const cJSON *scalar, const char *fault, Error *error) {
    return fail(error, ERROR_INVALID_SPEC, "line %d: %.80s %s", scalar->valueint, scalar->valuestring, fault);
}

// Leaves a scalar that is no decimal number as it is.
static bool type_number(cJSON *scalar, Error *error) {
    const char *text = scalar->valuestring, *digits = text + (*text == '-' || *text == '+');
    if (!strspn(digits + (*digits == '.'), DIGITS) || text[strspn(text, DIGITS "+-._eE")])
        return true;
    Buffer plain = {0};
    for (size_t length; *text; text += length + (text[length] == '_'))
        buffer_append(&plain, text, length = strcspn(text, "_"));
    char *end;
    double number = strtod(buffer_text(&plain), &end);
    bool is_number = !*end, failed = plain.failed;
    buffer_free(&plain);
    if (failed || !is_number)
        return !failed || fail_memory(error);
    if (digits[0] == '0' && digits[1] && !strpbrk(digits, ".eE"))
        return refuse(scalar, "may be octal: write it without the first 0, or in quotes for text", error);
    if (!isfinite(number))
        return refuse(scalar, "is too large a number", error);
    scalar->type = cJSON_Number;
    cJSON_SetNumberHelper(scalar, number);
    return true;
}

static bool type_scalar(cJSON *scalar, ScalarUse use, Error *error) {
    const char *word = scalar->valuestring;
    scalar->type = cJSON_String;
    if (use != SCALAR_OF_FIELD && strcmp(word, "None") == 0)
        return refuse(scalar, "is text in YAML: write null, or put it in quotes", error);
    if (use == SCALAR_TEXT)
        return true;
    int truth = truth_of(word, "true", "false");
    int older_truth = truth_of(word, "yes", "no") >= 0 ? truth_of(word, "yes", "no") : truth_of(word, "on", "off");
    if (use == SCALAR_FREE && older_truth >= 0)
        return refuse(scalar, "may be text or a truth value: write true or false, or put it in quotes", error);
    if (truth < 0 && older_truth < 0)
        return type_number(scalar, error);
    scalar->type = truth > 0 || older_truth > 0 ? cJSON_True : cJSON_False;
    return true;
}

// `use` holds for the value and for what is directly in it.
static bool type_value(cJSON *value, ScalarUse use, Error *error) {
    if (cJSON_IsRaw(value))
        return type_scalar(value, use, error);
    for (cJSON *item = value->child; item; item = item->next)
        if (!type_value(item, cJSON_IsRaw(item) || use != SCALAR_TEXT ? use : SCALAR_FREE, error))
            return false;
    return true;
}

static ScalarUse use_of(const Field *field) {
    if (!field || !field_is_member(field))
        return SCALAR_OF_FIELD;
    if (field->flags & FIELD_HOLDS_TEXT || field->type == FIELD_STRING || field->type == FIELD_ENUM || field->shorthand)
        return SCALAR_TEXT;
    return field->type == FIELD_JSON ? SCALAR_FREE : SCALAR_OF_FIELD;
}

static bool type_members(const Field *table, cJSON *object, Error *error);

static bool type_field(const Field *field, cJSON *value, Error *error) {
    if (field && field->section && cJSON_IsObject(value))
        return type_members(field->section, value, error);
    if (!field || !field->item_size || !cJSON_IsArray(value))
        return type_value(value, use_of(field), error);
    for (cJSON *item = value->child; item; item = item->next)
        if (!type_field(field, item, error))
            return false;
    return true;
}

static bool type_members(const Field *table, cJSON *object, Error *error) {
    for (cJSON *member = object->child; member; member = member->next) {
        if (strstr(member->string, NO_BREAK_SPACE))
            return fail(error, ERROR_INVALID_SPEC, "\"%.80s\" is not a known field", member->string);
        if (!type_field(field_meant(table, fields_find(table, member->string)), member, error))
            return false;
    }
    return true;
}

// As in Compose files, a key that starts with x- is only a place for anchors.
static void drop_extensions(cJSON *spec) {
    for (cJSON *member = spec->child, *next; member; member = next) {
        next = member->next;
        if (text_after(member->string, "x-"))
            cJSON_Delete(cJSON_DetachItemViaPointer(spec, member));
    }
}

static bool make_spec(cJSON *document, Error *error) {
    if (!document)
        return fail(error, ERROR_INVALID_SPEC, "it is empty");
    if (!cJSON_IsObject(document))
        return fail(error, ERROR_INVALID_SPEC,
                    "a spec must be a JSON object, or a mapping of YAML with lines such as \"model: NAME\"");
    drop_extensions(document);
    return type_members(SPEC_FIELDS, document, error);
}

// What copying from a web page brings along, and libyaml's messages do not name.
static void explain_slip(const char *text, Error *error) {
    const char *space = strstr(text, NO_BREAK_SPACE);
    int line = 1;
    for (const char *at = text; space && at < space; at++)
        line += *at == '\n';
    if (text_after(text + strspn(text, " \r\n"), "```"))
        error_set(error, error->code, "%s: remove the Markdown fence", error->message);
    else if (space)
        error_set(error, error->code, "%s; line %d has a no-break space, which YAML does not take for a space",
                  error->message, line);
}

cJSON *yaml_spec_parse(const char *text, size_t size, Error *error) {
    cJSON *spec;
    if (yaml_read(text, size, &SPEC_YAML, &spec, error) && make_spec(spec, error))
        return spec;
    explain_slip(text, error);
    cJSON_Delete(spec);
    return NULL;
}

static bool type_at(const Field *table, const char *path, cJSON *value, Error *error) {
    size_t length = strcspn(path, ".");
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)length, path);
    const Field *field = field_meant(table, fields_find(table, name));
    if (!path[length])
        return type_field(field, value, error);
    if (field && field->section)
        return type_at(field->section, path + length + 1, value, error);
    // As type_value would on its way down.
    bool is_direct = cJSON_IsRaw(value) && !strchr(path + length + 1, '.');
    return type_value(value, use_of(field) == SCALAR_TEXT && !is_direct ? SCALAR_FREE : use_of(field), error);
}

cJSON *yaml_spec_parse_values(const char *path, const char *text, Error *error) {
    Buffer list = {0};
    buffer_printf(&list, "[%s]", text);
    cJSON *values = NULL;
    bool parsed = list.failed ? fail_memory(error) : yaml_read(list.data, list.length, &SPEC_YAML, &values, error);
    buffer_free(&list);
    for (cJSON *value = parsed ? values->child : NULL; parsed && value; value = value->next)
        parsed = type_at(SPEC_FIELDS, path, value, error);
    if (parsed)
        return values;
    const char *cause = text_after(error->message, "line 1: "); // of one
    if (cause)
        memmove(error->message, cause, strlen(cause) + 1);
    cJSON_Delete(values);
    return NULL;
}
