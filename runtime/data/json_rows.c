#include "runtime/data/json_rows.h"

#include <stdlib.h>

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

cJSON *json_parse_row(const Record *record, int64_t *line, Error *error) {
    static const char POSITION[] = " at line ";
    cJSON *value = json_parse(record->text, record->length, JSON_MAX_DEPTH, error);
    char *position = value ? NULL : strstr(error->message, POSITION), *rest;
    if (!position || strchr(error->message, '"'))
        return value;
    // The parser counts lines from the start of the row.
    *line += strtoll(position + strlen(POSITION), &rest, 10) - 1;
    size_t column = strtoull(rest + strcspn(rest, "0123456789"), NULL, 10);
    const char *from = record->text, *end = from + record->length;
    for (int64_t i = record->line; i < *line; i++)
        from = (const char *)memchr(from, '\n', (size_t)(end - from)) + 1;
    for (; from < end && (column > 1 || (*from & 0xc0) == 0x80); from++)
        column -= (*from & 0xc0) != 0x80;
    from -= from - record->text < 12 ? from - record->text : 12;
    while ((*from & 0xc0) == 0x80)
        from++;
    *position = '\0';
    error_set(error, error->code, "%s near `%.*s`", error->message, (int)(end - from < 32 ? end - from : 32), from);
    for (char *c = error->message; (c = strchr(c, '\n'));)
        *c = ' ';
    return NULL;
}
