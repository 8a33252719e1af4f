#include "runtime/data/sources/json_row.h"

#include "runtime/common/base/utf8.h"
#include "runtime/data/sources/column_guess.h"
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

static bool decode(JsonView string, Buffer *text, Error *error) {
    buffer_clear(text);
    json_view_append(string, text);
    return !text->failed || fail_memory(error);
}

// Gives the member with its key decoded, but not its value.
static bool read_member(const JsonItems *member, Buffer *key, RowValue *value, Error *error) {
    if (!decode(member->key, key, error))
        return false;
    for (size_t i = strlen(buffer_text(key)); i < key->length; i++)
        key->data[i] = key->data[i] ? key->data[i] : '?';
    *value = (RowValue){json_view_kind(member->value), member->value, .name = buffer_text(key)};
    return true;
}

static bool set_value(RowFields *fields, RowField field, RowValue value, Error *error) {
    Buffer *name = &fields->names[field], *text = &fields->strings[field];
    if (!name->data || strcmp(name->data, value.name) != 0) {
        buffer_clear(name);
        buffer_append_text(name, value.name);
    }
    value.name = buffer_text(name);
    if (value.kind == JSON_STRING) {
        if (!decode(value.json, text, error))
            return false;
        value.text = buffer_text(text);
        value.length = text->length;
    }
    row_fields_set(fields, field, value);
    return !name->failed || fail_memory(error);
}

static bool refuse_object(JsonView object, RowNaming naming, const RowNames *names, RowFields *fields, Error *error) {
    ColumnGuess guess = {.naming = naming};
    for (JsonItems members = json_items(object); json_items_next(&members);) {
        RowValue value;
        if (!read_member(&members, &fields->key, &value, error) || !set_value(fields, ROW_TEXT, value, error))
            return false;
        column_guess_add(&guess, &fields->values[ROW_TEXT]); // decoded
    }
    return column_guess_refuse(&guess, "key", row_names_missing(names, naming, true), error);
}

static bool parse_object(JsonView object, RowNaming naming, RowFields *fields, Error *error) {
    RowNames names = {0};
    RowFieldSet filled = 0;
    for (JsonItems members = json_items(object); json_items_next(&members);) {
        RowValue value;
        if (!read_member(&members, &fields->key, &value, error))
            return false;
        RowFieldSet claimed = row_names_claim(&names, naming, value.name, value.kind == JSON_NULL);
        if (!claimed && !row_value_is_padding(&value))
            name_list_append(&fields->others, value.name);
        filled = value.kind == JSON_NULL ? filled & ~claimed : filled | claimed;
        for (; claimed; claimed &= claimed - 1) {
            const RowValue *displaced = &fields->values[row_first_field(claimed)];
            if (displaced->name && !row_value_is_padding(displaced))
                name_list_append(&fields->others, displaced->name);
            if (!set_value(fields, row_first_field(claimed), value, error))
                return false;
        }
    }
    fields->shape = row_names_shape(&names, naming, filled, true);
    return fields->shape == SHAPE_NONE ? refuse_object(object, naming, &names, fields, error)
                                       : row_names_check_unique(&names, naming, fields->shape, error);
}

// NaN and Infinity are null: Python writes them, and pandas has NaN for every missing value.
bool json_row_parse(RowNaming naming, RawRow *row, RowFields *fields, Error *error) {
    JsonView json;
    if (!json_view(row->bytes, row->length, (JsonRules){JSON_MAX_DEPTH, .nan_is_null = true}, &json, error))
        return error->code == ERROR_INVALID_JSON && quote_fault(row, error);
    JsonKind kind = json_view_kind(json);
    if (kind == JSON_OBJECT)
        return parse_object(json, naming, fields, error);
    fields->shape = SHAPE_TEXT;
    return kind == JSON_STRING && naming.task == TASK_CAUSAL_LM && !(row_naming_given(naming) & ~ROW_HAS(TEXT))
               ? set_value(fields, ROW_TEXT, (RowValue){kind, json, .name = "text"}, error)
               : fail(error, ERROR_BAD_DATASET, "the row is %s, and must be an object", json_kind_name(kind));
}
