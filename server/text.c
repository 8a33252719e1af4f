#include "server/text.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>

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

bool text_convert(const char *bytes, size_t size, const char *encoding, Buffer *out, Error *error) {
    size_t room = 3 * size, unread = size; // no byte becomes more than three
    if (!buffer_reserve(out, room))
        return fail_memory(error);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return fail_errno(error, ERROR_INTERNAL, "cannot convert from %s", encoding);
    char *from = (char *)bytes, *to = out->data + out->length;
    bool converted = iconv(converter, &from, &unread, &to, &room) != (size_t)-1;
    iconv_close(converter);
    *to = '\0';
    out->length = (size_t)(to - out->data);
    return converted || fail(error, ERROR_INVALID_JSON, "invalid %s at byte %zu", encoding, size - unread);
}

// JSON starts with a byte order mark or an ASCII character, and either shows the width and order.
const char *text_wide_encoding(const char *bytes, size_t size) {
    if (size >= 4 && size % 4 == 0 && !bytes[0] != !bytes[3] && (bytes[0] ? !bytes[2] : !bytes[1]) &&
        (!bytes[1] || memcmp(bytes, "\xff\xfe", 2) == 0))
        return bytes[0] ? "UTF-32LE" : "UTF-32BE";
    if (size < 2)
        return NULL;
    if (memcmp(bytes, "\xff\xfe", 2) == 0 || (bytes[0] && !bytes[1]))
        return "UTF-16LE";
    return memcmp(bytes, "\xfe\xff", 2) == 0 || (!bytes[0] && bytes[1]) ? "UTF-16BE" : NULL;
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

static cJSON *parse_after_mark(const char *text, size_t length, Error *error) {
    size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    cJSON *value = json_parse(text + mark, length - mark, JSON_MAX_DEPTH, error);
    const char *slip = value ? NULL : find_slip(text + mark, text + length);
    if (slip)
        error_set(error, error->code, "%s: %s", error->message, slip);
    return value;
}

cJSON *text_parse_json(const char *bytes, size_t size, Error *error) {
    const char *encoding = text_wide_encoding(bytes, size);
    if (!encoding)
        return parse_after_mark(bytes, size, error);
    Buffer text = {0};
    cJSON *value =
        text_convert(bytes, size, encoding, &text, error) ? parse_after_mark(text.data, text.length, error) : NULL;
    buffer_free(&text);
    return value;
}
