#include "server/cli/input.h"

#include <stdio.h>

#include "runtime/common/base/utf8.h"
#include "runtime/common/spec/spec.h"
#include "server/text.h"

static bool read_small_file(const char *path, Buffer *out, Error *error) {
    FILE *file = text_equals(path, "-") ? stdin : fopen(path, "rbe");
    if (!file)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot open %s", path);
    char block[4096];
    for (size_t size; out->length <= SPEC_MAX_BYTES && (size = fread(block, 1, sizeof block, file)) > 0;)
        buffer_append(out, block, size);
    bool read = !ferror(file) || fail_errno(error, ERROR_INVALID_REQUEST, "cannot read %s", path);
    if (file != stdin)
        fclose(file);
    if (read && out->length > SPEC_MAX_BYTES)
        return fail(error, ERROR_TOO_LARGE, "%s is larger than the limit of 1 MiB", path);
    return read && (!out->failed || fail_memory(error));
}

// A file in which some characters are UTF-8 is damaged UTF-8, rather than an old encoding.
static bool is_legacy_text(const char *bytes, size_t size) {
    size_t valid = utf8_valid_prefix(bytes, size);
    if (valid == size || text_wide_encoding(bytes, size))
        return false;
    for (size_t i = 0; i < size; i++)
        if (bytes[i] & 0x80 && utf8_valid_prefix(bytes + i, size - i < 4 ? size - i : 4) > 0)
            return false;
    return true;
}

static cJSON *parse_spec(const char *path, const Buffer *bytes, Error *error) {
    if (!is_legacy_text(buffer_text(bytes), bytes->length))
        return text_parse_json(buffer_text(bytes), bytes->length, error);
    fprintf(stderr, "lockstep: %s is not UTF-8, so it is read as Windows-1252\n", path);
    Buffer text = {0};
    cJSON *spec = text_convert(bytes->data, bytes->length, "WINDOWS-1252", &text, error)
                      ? text_parse_json(text.data, text.length, error)
                      : NULL;
    buffer_free(&text);
    return spec;
}

cJSON *input_read_spec(const char *path, Error *error) {
    Buffer bytes = {0};
    bool read = read_small_file(path, &bytes, error);
    cJSON *spec = read ? parse_spec(path, &bytes, error) : NULL;
    buffer_free(&bytes);
    if (cJSON_IsObject(spec))
        return spec;
    if (spec)
        error_set(error, ERROR_INVALID_SPEC, "a spec must be a JSON object");
    if (read)
        error_wrap(error, error->code, "%s", path);
    cJSON_Delete(spec);
    return NULL;
}

static bool is_plain_text(const Buffer *text, const char *path, Error *error) {
    return (text->data && strlen(text->data) == text->length) ||
           fail(error, ERROR_INVALID_REQUEST, "%s must hold a token, as ASCII text", path);
}

bool input_read_token(const char *path, const char **token, Error *error) {
    Buffer text = {0};
    if (!read_small_file(path, &text, error) || !is_plain_text(&text, path, error)) {
        buffer_free(&text);
        return false;
    }
    static const char SPACE[] = " \t\r\n";
    buffer_consume(&text, text_after(text.data, "\xef\xbb\xbf") ? 3 : 0);
    buffer_consume(&text, strspn(text.data, SPACE));
    while (text.length && strchr(SPACE, text.data[text.length - 1]))
        text.data[--text.length] = '\0';
    *token = text.data;
    return true;
}
