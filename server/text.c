#include "server/text.h"

#include <ctype.h>

#include "runtime/common/base/encoding.h"

bool text_to_count(const char *text, int64_t *count) {
    int64_t value = 0;
    for (const char *digit = text; *digit; digit++)
        if (!isdigit((unsigned char)*digit) || (value = value * 10 + (*digit - '0')) > JSON_MAX_INTEGER)
            return false;
    *count = value;
    return *text != '\0';
}

void text_append_escaped(Buffer *out, const char *text) {
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text))
            buffer_append(out, text, 1);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
    }
}

// Why the text at `at`, which is outside any string, is not JSON, if it is one of the usual slips.
static const char *slip_at(const char *at, const char *end) {
    static const char *const SLIPS[][2] = {
        {"/", "JSON has no comments"},          {"#", "JSON has no comments"},
        {"```", "remove the Markdown fence"},   {"'", "strings take double quotes"},
        {"“", "strings take straight quotes"},  {"True", "write true in lower case"},
        {"False", "write false in lower case"}, {"None", "write null for None"},
        {"NaN", "numbers must be finite"},      {"Infinity", "numbers must be finite"},
    };
    for (size_t i = 0; i < COUNT_OF(SLIPS); i++)
        if ((size_t)(end - at) >= strlen(SLIPS[i][0]) && memcmp(at, SLIPS[i][0], strlen(SLIPS[i][0])) == 0)
            return SLIPS[i][1];
    return NULL;
}

static const char *find_slip(const char *text, const char *end) {
    char previous = '\0'; // the last character that was not white space
    bool in_string = false;
    for (const char *at = text; at < end; at++) {
        const char *slip = in_string ? NULL : slip_at(at, end);
        if (slip)
            return slip;
        if (!in_string && previous == ',' && (*at == '}' || *at == ']'))
            return "no comma may follow the last item";
        if (!previous && *at != '{' && !isspace((unsigned char)*at))
            return NULL;
        in_string ^= *at == '"';
        previous = isspace((unsigned char)*at) ? previous : *at;
        at += in_string && *at == '\\' && at + 1 < end;
    }
    return previous ? NULL : "it is empty";
}

static cJSON *parse_utf8(const char *text, size_t length, Error *error) {
    cJSON *value = json_parse(text, length, JSON_MAX_DEPTH, error);
    const char *slip = value ? NULL : find_slip(text, text + length);
    if (slip)
        error_set(error, error->code, "%s: %s", error->message, slip);
    return value;
}

cJSON *text_parse_json(const char *bytes, size_t size, Error *error) {
    Encoding encoding;
    // JSON in UTF-16 or UTF-32 has NULs, and in any other encoding it has none.
    if (!memchr(bytes, '\0', size)) {
        size_t mark = encoding_from_mark(bytes, size, &encoding) ? encoding.mark_bytes : 0;
        return parse_utf8(bytes + mark, size - mark, error);
    }
    Buffer text = {0};
    bool decoded = encoding_decode(bytes, size, ERROR_INVALID_JSON, &encoding, &text, error);
    cJSON *value = decoded ? parse_utf8(buffer_text(&text), text.length, error) : NULL;
    buffer_free(&text);
    return value;
}
