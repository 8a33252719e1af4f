// The input's first line is the Content-Type, and the rest the body. However the body is cut into pieces, the parser
// must come to the same verdict and report the same parts.
#include <stdlib.h>
#include <string.h>

#include "server/http/multipart.h"
#include "tests/fuzz/fuzz.h"

static bool begin(void *transcript, const char *name, const char *filename, Error *error) {
    (void)error;
    buffer_printf(transcript, "<%s|%s>", name, filename ? filename : "none");
    return true;
}

static bool append(void *transcript, const char *bytes, size_t size, Error *error) {
    (void)error;
    buffer_append(transcript, bytes, size);
    return true;
}

static bool parse(const char *type, const char *body, size_t size, size_t piece, Buffer *transcript) {
    Multipart parser;
    Error error;
    bool valid = multipart_begin(&parser, type, (MultipartSink){begin, append, transcript}, &error);
    for (size_t at = 0; valid && at < size; at += piece)
        valid = multipart_feed(&parser, body + at, piece < size - at ? piece : size - at, &error);
    valid = valid && multipart_end(&parser, &error);
    multipart_free(&parser);
    return valid;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *text = (const char *)data, *newline = memchr(text, '\n', size);
    if (!newline)
        return 0;
    char *type = strndup(text, (size_t)(newline - text));
    size_t body_size = size - (size_t)(newline + 1 - text);
    Buffer whole = {0}, cut = {0};
    if (parse(type, newline + 1, body_size, body_size, &whole) !=
            parse(type, newline + 1, body_size, 1 + size % 23, &cut) ||
        whole.length != cut.length || memcmp(buffer_text(&whole), buffer_text(&cut), cut.length) != 0)
        abort();
    buffer_free(&whole);
    buffer_free(&cut);
    free(type);
    return 0;
}
