#include "runtime/data/sources/json_row.h"

#include <stdio.h>

#include "runtime/common/base/utf8.h"
#include "runtime/data/sources/scan.h"

static bool quote_fault(RawRow *row, Error *error) {
    enum { BYTES_BEFORE = 12, BYTES_SHOWN = 32 };
    const char *text = row->bytes;
    size_t length = row->length, at = error->offset;
    row->line += count_line_ends(text, text + at);
    at = at < BYTES_BEFORE ? 0 : at - BYTES_BEFORE;
    while (at < length && (text[at] & 0xc0) == 0x80)
        at++;
    size_t shown = utf8_valid_prefix(text + at, length - at < BYTES_SHOWN ? length - at : BYTES_SHOWN);
    error_set(error, error->code, "%s near `%.*s`", error->message, (int)shown, text + at);
    for (char *c = error->message; (c = strchr(c, '\n'));)
        *c = ' ';
    return false;
}

// NULL after an error.
static const char *decode(JsonView string, Buffer *text, Error *error) {
    buffer_clear(text);
    json_view_append(string, text);
    return !text->failed || fail_memory(error) ? buffer_text(text) : NULL;
}

static bool set_value(RowFields *fields, RowField field, JsonView json, Error *error) {
    RowValue *value = &fields->values[field];
    *value = (RowValue){json_view_kind(json), .json = json};
    return value->kind != JSON_STRING || (value->text = decode(json, &fields->strings[field], error));
}

static bool refuse_object(JsonView object, const char *text_field, RowFields *fields, Error *error) {
    Buffer names = {0};
    char rows[61] = "";
    for (JsonItems members = json_items(object); json_items_next(&members);) {
        const char *key = decode(members.key, &fields->key, error);
        if (!key)
            break;
        row_names_list(&names, key);
        if (json_view_kind(members.value) == JSON_LIST && json_view_kind(json_view_first(members.value)) == JSON_OBJECT)
            snprintf(rows, sizeof rows, "%s", key);
    }
    row_names_refuse("key", &names, text_field, error);
    buffer_free(&names);
    if (*rows)
        error_set(error, error->code, "%s. If \"%s\" holds the rows, save that list as a file of its own",
                  error->message, rows);
    return false;
}

static bool parse_object(JsonView object, const char *text_field, RowFields *fields, Error *error) {
    RowNames names = {0};
    for (JsonItems members = json_items(object); json_items_next(&members);) {
        const char *key = decode(members.key, &fields->key, error);
        RowField field = key ? row_names_claim(&names, key, text_field) : ROW_NO_FIELD;
        if (!key || (field != ROW_NO_FIELD && !set_value(fields, field, members.value, error)))
            return false;
    }
    // Exports of mixed rows give each row every key, with null in those that it does not use.
    unsigned filled = 0;
    for (RowField field = 0; field < ROW_FIELD_COUNT; field++)
        filled |= fields->values[field].kind != JSON_NULL ? 1U << field : 0;
    if ((fields->shape = row_shape(filled)) == SHAPE_NONE && (fields->shape = row_shape(names.present)) == SHAPE_NONE)
        return refuse_object(object, text_field, fields, error);
    return row_names_check_unique(&names, fields->shape, text_field, error);
}

// NaN and Infinity are null: Python writes them, and pandas has NaN for every missing value.
bool json_row_parse(const DatasetSpec *spec, RawRow *row, RowFields *fields, Error *error) {
    JsonView json;
    if (!json_view(row->bytes, row->length, (JsonRules){JSON_MAX_DEPTH, .nan_is_null = true}, &json, error))
        return error->code == ERROR_INVALID_JSON && quote_fault(row, error);
    JsonKind kind = json_view_kind(json);
    if (kind == JSON_OBJECT)
        return parse_object(json, spec->text_field, fields, error);
    fields->shape = SHAPE_TEXT;
    return kind == JSON_STRING
               ? set_value(fields, ROW_TEXT, json, error)
               : fail(error, ERROR_BAD_DATASET, "the row is %s, and must be an object", json_kind_name(kind));
}

bool json_row_reads(const DatasetSpec *spec, const char *key) {
    return row_names_claim(&(RowNames){0}, key, spec->text_field) != ROW_NO_FIELD;
}
