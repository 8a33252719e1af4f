#include "runtime/data/json_rows.h"

#include <stdlib.h>

#include "runtime/base/utf8.h"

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

Scan json_next_row(JsonPlace *place, Cursor *cursor, Record *record, Error *error) {
    for (;; cursor->at++) {
        cursor->at += strspn(cursor->at, " \t\n");
        bool in_array = *place == JSON_BEFORE_ELEMENT || *place == JSON_AFTER_ELEMENT;
        char c = *cursor->at;
        if (c == '\0' && !cursor->ended)
            return SCAN_NEEDS_MORE;
        if (c == '\0')
            return in_array ? refuse("the file ends before the ] that closes its array", error) : SCAN_FOUND;
        if (c == ']' && in_array)
            *place = JSON_AFTER_ARRAY;
        else if (c == ',' && *place == JSON_AFTER_ELEMENT)
            *place = JSON_BEFORE_ELEMENT;
        else
            break;
    }
    if (*place == JSON_AFTER_ARRAY)
        return refuse("text follows the JSON array; in JSON Lines each row is an object", error);
    if (*place == JSON_AFTER_ELEMENT)
        return refuse("a comma is missing between two rows of the JSON array", error);
    const char *end = skip_value(cursor->at);
    if (*end == '\0' && !cursor->ended)
        return SCAN_NEEDS_MORE;
    *record = (Record){.text = cursor->at, .length = (size_t)(end - cursor->at)};
    cursor->at = end;
    if (*place == JSON_BEFORE_ELEMENT)
        *place = JSON_AFTER_ELEMENT;
    return SCAN_FOUND;
}

// The parser counts lines and columns from the start of the row. This moves `line` on, and quotes the text instead.
static void locate_fault(const char *text, size_t length, int64_t *line, Error *error) {
    static const char POSITION[] = " at line ";
    enum { BYTES_BEFORE = 12, BYTES_SHOWN = 32 };
    char *position = strstr(error->message, POSITION), *rest;
    if (!position || strchr(error->message, '"')) // a message that quotes a key has no position
        return;
    int64_t lines_down = strtoll(position + strlen(POSITION), &rest, 10) - 1;
    int64_t columns_in = strtoll(rest + strcspn(rest, "0123456789"), NULL, 10) - 1;
    *line += lines_down;
    *position = '\0';
    size_t at = 0;
    for (; at < length && lines_down > 0; at++)
        lines_down -= text[at] == '\n';
    for (; at < length && columns_in > 0; at++)
        columns_in -= (text[at] & 0xc0) != 0x80;
    at = at < BYTES_BEFORE ? 0 : at - BYTES_BEFORE;
    while (at < length && (text[at] & 0xc0) == 0x80)
        at++;
    size_t shown = utf8_valid_prefix(text + at, length - at < BYTES_SHOWN ? length - at : BYTES_SHOWN);
    error_set(error, error->code, "%s near `%.*s`", error->message, (int)shown, text + at);
    for (char *c = error->message; (c = strchr(c, '\n'));)
        *c = ' ';
}

// Python writes NaN and Infinity, which JSON lacks, and pandas has NaN for every missing value.
static void copy_with_nan_as_null(const char *at, Buffer *copy) {
    static const char *const WORDS[] = {"NaN", "Infinity", "-Infinity"};
    while (*at) {
        size_t word = 0, length = *at == '"' ? (size_t)(skip_string(at) - at) : 1;
        while (word < COUNT_OF(WORDS) && strncmp(at, WORDS[word], strlen(WORDS[word])) != 0)
            word++;
        if (word < COUNT_OF(WORDS)) {
            buffer_append_text(copy, "null");
            length = strlen(WORDS[word]);
        } else {
            buffer_append(copy, at, length);
        }
        at += length;
    }
}

cJSON *json_parse_row(const Record *record, int64_t *line, Error *error) {
    cJSON *value = json_parse(record->text, record->length, JSON_MAX_DEPTH, error);
    if (value)
        return value;
    Buffer original = {0}, copy = {0};
    buffer_append(&original, record->text, record->length);
    copy_with_nan_as_null(buffer_text(&original), &copy);
    if (original.failed || copy.failed)
        fail_memory(error);
    else if (!(value = json_parse(buffer_text(&copy), copy.length, JSON_MAX_DEPTH, error)))
        locate_fault(buffer_text(&copy), copy.length, line, error);
    buffer_free(&original);
    buffer_free(&copy);
    return value;
}
