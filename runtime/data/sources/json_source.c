#include "runtime/data/sources/json_source.h"

#include <stdlib.h>

#include "runtime/data/sources/json_row.h"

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
    RowNaming naming;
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

static Scan scan_line(void *context, ScanCursor *cursor, RawRow *row, Error *error) {
    (void)context;
    (void)error;
    const char *end = strchrnul(cursor->at, '\n');
    if (*end == '\0' && !cursor->ended)
        return SCAN_NEEDS_MORE;
    size_t length = (size_t)(end - cursor->at);
    if (*cursor->at)
        *row = (RawRow){.bytes = cursor->at, .length = length, .blank = is_blank(cursor->at, length)};
    cursor->at = end + (*end != '\0');
    return SCAN_FOUND;
}

static bool next_line(RowSource *source, RawRow *row, Error *error) {
    return text_window_next_row(((JsonSource *)source)->window, scan_line, NULL, row, error);
}

static bool parse_value(const RowSource *source, RawRow *row, RowFields *fields, Error *error) {
    return json_row_parse(((const JsonSource *)source)->naming, row, fields, error);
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
                         .naming = window->file->naming};
    window->long_row_advice = UNCLOSED_ROW_ADVICE;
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
    if (source && *first != '[' && !is_indented) {
        source->next = next_line;
        window->long_row_advice = NULL;
    }
    return source;
}
