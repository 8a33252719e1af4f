#include "runtime/data/sources/json_source.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/utf8.h"

typedef enum {
    BETWEEN_VALUES, // not an array
    BEFORE_ELEMENT,
    AFTER_ELEMENT,
    AFTER_ARRAY,
} JsonPlace;

typedef struct {
    RowSource source;
    TextWindow *window;
    JsonPlace place;
    const char *text_field;
} JsonSource;

// Cutting rows out, without parsing them

// Just past the closing quote, or at the terminator.
static const char *skip_string(const char *at) {
    for (at++; *(at += strcspn(at, "\"\\")) == '\\';)
        at += at[1] ? 2 : 1;
    return at + (*at != '\0');
}

// Only counts brackets: the parser finds whatever else is wrong.
static const char *skip_value(const char *at) {
    if (*at != '"' && *at != '{' && *at != '[')
        return at + 1 + strcspn(at + 1, ",]\n");
    int64_t depth = 0;
    do {
        at += strcspn(at, "\"{}[]");
        if (*at == '"') {
            at = skip_string(at);
        } else if (*at) {
            depth += *at == '{' || *at == '[' ? 1 : -1;
            at++;
        }
    } while (depth > 0 && *at);
    return at;
}

static Scan refuse(const char *cause, Error *error) {
    error_set(error, ERROR_BAD_DATASET, "%s", cause);
    return SCAN_FAILED;
}

static bool is_in_array(JsonPlace place) {
    return place == BEFORE_ELEMENT || place == AFTER_ELEMENT;
}

static const char *skip_separators(JsonPlace *place, const char *at) {
    for (;; at++) {
        at = after_spaces(at);
        if (*at == ']' && is_in_array(*place))
            *place = AFTER_ARRAY;
        else if (*at == ',' && *place == AFTER_ELEMENT)
            *place = BEFORE_ELEMENT;
        else
            return at;
    }
}

static Scan scan_value(void *context, ScanCursor *cursor, RawRow *row, Error *error) {
    JsonSource *json = context;
    const char *start = cursor->at = skip_separators(&json->place, cursor->at);
    text_window_move(json->window, start);
    if (*start == '\0' && !cursor->ended)
        return SCAN_NEEDS_MORE;
    if (*start == '\0')
        return is_in_array(json->place) ? refuse("the file ends before the ] that closes its array", error)
                                        : SCAN_FOUND;
    if (json->place == AFTER_ARRAY)
        return refuse("text follows the JSON array; in JSON Lines each row is an object", error);
    if (json->place == AFTER_ELEMENT)
        return refuse("a comma is missing between two rows of the JSON array", error);
    cursor->at = skip_value(start);
    if (*cursor->at == '\0' && !cursor->ended)
        return SCAN_NEEDS_MORE;
    *row = (RawRow){.bytes = start, .length = (size_t)(cursor->at - start)};
    if (json->place == BEFORE_ELEMENT)
        json->place = AFTER_ELEMENT;
    return SCAN_FOUND;
}

static bool next_value(RowSource *source, RawRow *row, Error *error) {
    return text_window_next_row(((JsonSource *)source)->window, scan_value, source, row, error);
}

static bool next_line(RowSource *source, RawRow *row, Error *error) {
    return text_window_next_line(((JsonSource *)source)->window, row, error);
}

// Parsing a row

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
static bool parse_value(const RowSource *source, RawRow *row, RowFields *fields, Error *error) {
    JsonView json;
    if (!json_view(row->bytes, row->length, (JsonRules){JSON_MAX_DEPTH, .nan_is_null = true}, &json, error))
        return error->code == ERROR_INVALID_JSON && quote_fault(row, error);
    JsonKind kind = json_view_kind(json);
    if (kind == JSON_OBJECT)
        return parse_object(json, ((const JsonSource *)source)->text_field, fields, error);
    fields->shape = SHAPE_TEXT;
    return kind == JSON_STRING
               ? set_value(fields, ROW_TEXT, json, error)
               : fail(error, ERROR_BAD_DATASET, "the row is %s, and must be an object", json_kind_name(kind));
}

// Opening

bool json_source_recognises(const TextWindow *window) {
    const char *at = after_spaces(window->cursor.at);
    if (*at == '[')
        at = after_spaces(at + 1);
    if (*at != '{' || *(at = after_spaces(at + 1)) != '"')
        return false;
    at += 1 + strcspn(at + 1, "\"\n");
    return *at == '"' && *after_spaces(at + 1) == ':';
}

static void close_json(RowSource *source) {
    text_window_close(((JsonSource *)source)->window);
    free(source);
}

RowSource *json_source_open(TextWindow *window, Error *error) {
    JsonSource *json = malloc(sizeof *json);
    if (!json) {
        fail_memory(error);
        return NULL;
    }
    *json = (JsonSource){.source = {.next = next_value, .parse = parse_value, .close = close_json},
                         .window = window,
                         .text_field = window->file->spec->text_field};
    const char *first = after_spaces(window->cursor.at);
    if (*first == '[') {
        json->place = BEFORE_ELEMENT;
        text_window_move(window, first + 1);
    }
    return &json->source;
}

RowSource *json_lines_source_open(TextWindow *window, Error *error) {
    const char *first = after_spaces(window->cursor.at);
    bool is_indented = *first == '{' && first[1 + strspn(first + 1, " \t")] == '\n';
    RowSource *source = json_source_open(window, error);
    if (source && *first != '[' && !is_indented)
        source->next = next_line;
    return source;
}
