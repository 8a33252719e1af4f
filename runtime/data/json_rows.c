#include "runtime/data/json_rows.h"

#include "runtime/common/base/json.h"
#include "runtime/common/base/utf8.h"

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

bool json_view_row(const Record *record, JsonView *row, int64_t *line, Error *error) {
    enum { BYTES_BEFORE = 12, BYTES_SHOWN = 32 };
    const char *text = record->text;
    size_t length = record->length, at;
    if (json_view(text, length, (JsonRules){JSON_MAX_DEPTH, .nan_is_null = true}, row, &at, error))
        return true;
    if (error->code != ERROR_INVALID_JSON)
        return false;
    *line += count_line_ends(text, text + at);
    at = at < BYTES_BEFORE ? 0 : at - BYTES_BEFORE;
    while (at < length && (text[at] & 0xc0) == 0x80)
        at++;
    size_t shown = utf8_valid_prefix(text + at, length - at < BYTES_SHOWN ? length - at : BYTES_SHOWN);
    error_set(error, error->code, "%s near `%.*s`", error->message, (int)shown, text + at);
    for (char *c = error->message; (c = strchr(c, '\n'));)
        *c = ' ';
    return false;
}
