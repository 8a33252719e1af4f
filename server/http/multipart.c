#include "server/http/multipart.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MAX_HEADER_BYTES = 8192, MAX_VALUE_BYTES = 1024 };

// Reads a bare or quoted value into `out`, cut short if need be, and returns what follows it.
static const char *read_value(const char *at, char *out, size_t size) {
    bool quoted = *at == '"';
    const char *ends = quoted ? "\"\r" : "; \t\r";
    size_t length = 0;
    for (at += quoted; *at && !strchr(ends, *at); at++) {
        if (quoted && at[0] == '\\' && (at[1] == '"' || at[1] == '\\'))
            at++;
        if (length + 1 < size)
            out[length++] = *at;
    }
    out[length] = '\0';
    return at;
}

// Finds `name` in a header's line of the form `kind; a=b; c="d"`.
static bool find_attribute(const char *line, const char *name, char *out, size_t size) {
    for (const char *at = line + strcspn(line, ";\r"); *at == ';'; at += strcspn(at, ";\r")) {
        const char *key = at + 1 + strspn(at + 1, " \t");
        size_t length = strcspn(key, "=;\r");
        at = key + length;
        if (*at != '=')
            continue;
        at = read_value(at + 1, out, size);
        if (length == strlen(name) && strncasecmp(key, name, length) == 0)
            return true;
    }
    return false;
}

bool multipart_begin(Multipart *parser, const char *content_type, MultipartSink sink, Error *error) {
    static const char TYPE[] = "multipart/form-data";
    *parser = (Multipart){.sink = sink};
    if (!content_type || strncasecmp(content_type, TYPE, strlen(TYPE)) != 0)
        return fail(error, ERROR_INVALID_REQUEST, "an upload must be %s, as `curl -F file=@PATH` sends it", TYPE);
    char boundary[MAX_VALUE_BYTES];
    if (!find_attribute(content_type, "boundary", boundary, sizeof boundary) || !*boundary ||
        strlen(boundary) > MULTIPART_MAX_BOUNDARY)
        return fail(error, ERROR_INVALID_REQUEST, "the Content-Type needs a boundary of 1 to %d characters",
                    MULTIPART_MAX_BOUNDARY);
    snprintf(parser->delimiter, sizeof parser->delimiter, "\r\n--%.*s", MULTIPART_MAX_BOUNDARY, boundary);
    buffer_append_text(&parser->held, "\r\n"); // so that the first boundary looks like the others
    return true;
}

// Each step takes what it can from `bytes` and sets `used`, which stays 0 when it needs more input.

static bool step_data(Multipart *parser, const char *bytes, size_t size, size_t *used, Error *error) {
    size_t length = strlen(parser->delimiter);
    const char *found = memmem(bytes, size, parser->delimiter, length);
    size_t data = found ? (size_t)(found - bytes) : size >= length ? size - length + 1 : 0;
    if (parser->stage == MULTIPART_DATA && data && !parser->sink.data(parser->sink.context, bytes, data, error))
        return false;
    *used = found ? data + length : data;
    if (found)
        parser->stage = MULTIPART_HEADERS;
    return true;
}

// `headers` runs from the end of a boundary to the blank line.
static bool begin_part(Multipart *parser, const char *headers, Error *error) {
    if (strncmp(headers + strspn(headers, " \t"), "\r\n", 2) != 0)
        return fail(error, ERROR_INVALID_REQUEST, "the multipart boundary also occurs inside a part");
    const char *disposition = strcasestr(headers, "\r\nContent-Disposition:");
    char name[MAX_VALUE_BYTES], filename[MAX_VALUE_BYTES];
    if (!disposition || !find_attribute(disposition + 2, "name", name, sizeof name))
        return fail(error, ERROR_INVALID_REQUEST, "a part of the form has no Content-Disposition with a name");
    bool is_file = find_attribute(disposition + 2, "filename", filename, sizeof filename);
    parser->stage = MULTIPART_DATA;
    return parser->sink.begin(parser->sink.context, name, is_file ? filename : NULL, error);
}

static bool step_headers(Multipart *parser, const char *bytes, size_t size, size_t *used, Error *error) {
    if (size >= 2 && memcmp(bytes, "--", 2) == 0) {
        parser->stage = MULTIPART_END;
        *used = size;
        return true;
    }
    const char *blank = memmem(bytes, size < MAX_HEADER_BYTES ? size : MAX_HEADER_BYTES, "\r\n\r\n", 4);
    if (!blank)
        return size < MAX_HEADER_BYTES ||
               fail(error, ERROR_INVALID_REQUEST, "a part's headers exceed the limit of %d bytes", MAX_HEADER_BYTES);
    char headers[MAX_HEADER_BYTES + 1];
    *used = (size_t)(blank - bytes) + 4;
    *(char *)mempcpy(headers, bytes, *used) = '\0';
    return begin_part(parser, headers, error);
}

bool multipart_feed(Multipart *parser, const char *bytes, size_t size, Error *error) {
    Buffer *held = &parser->held;
    if (parser->stage == MULTIPART_END)
        return true;
    buffer_append(held, bytes, size);
    if (held->failed)
        return fail_memory(error);
    size_t done = 0, used;
    do {
        used = 0;
        if (!(parser->stage == MULTIPART_HEADERS ? step_headers : step_data)(parser, held->data + done,
                                                                             held->length - done, &used, error))
            return false;
        done += used;
    } while (used && parser->stage != MULTIPART_END);
    buffer_consume(held, done);
    return true;
}

bool multipart_end(const Multipart *parser, Error *error) {
    return parser->stage == MULTIPART_END ||
           fail(error, ERROR_INVALID_REQUEST, "the upload ends before its closing boundary, so it is incomplete");
}

void multipart_free(Multipart *parser) {
    buffer_free(&parser->held);
}
