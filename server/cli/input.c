#include "server/cli/input.h"

#include <stdio.h>

#include "runtime/common/base/encoding.h"
#include "runtime/common/base/utf8.h"
#include "runtime/common/spec/spec.h"
#include "server/cli/display.h"
#include "server/cli/yaml_spec.h"
#include "server/text.h"

static const char SPACE[] = " \t\r\n";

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

// Without a telling name it is JSON if it starts as that does, rightly or with a comment or a fence of Markdown.
static bool is_yaml(const char *path, const char *text) {
    const char *ending = strrchr(path, '.');
    if (ending && (strcasecmp(ending, ".yaml") == 0 || strcasecmp(ending, ".yml") == 0))
        return true;
    return !(ending && strcasecmp(ending, ".json") == 0) && !strchr("{[/`", text[strspn(text, SPACE)]);
}

static void warn_of_guess(const char *path, const Encoding *encoding, const Buffer *text) {
    Buffer warning = {0};
    encoding_explain_guess(encoding, buffer_text(text), text->length, &warning);
    display_note("%s: %s", path, buffer_text(&warning));
    buffer_free(&warning);
}

static bool decode(const char *path, const Buffer *bytes, Buffer *text, Error *error) {
    Encoding encoding;
    if (!encoding_decode(buffer_text(bytes), bytes->length, ERROR_INVALID_JSON, &encoding, text, error))
        return false;
    if (encoding.guessed)
        warn_of_guess(path, &encoding, text);
    return true;
}

static cJSON *parse_spec(const char *path, const Buffer *bytes, Error *error) {
    Buffer text = {0};
    cJSON *spec = NULL;
    if (decode(path, bytes, &text, error))
        spec = (is_yaml(path, buffer_text(&text)) ? yaml_spec_parse : text_parse_json)(buffer_text(&text), text.length,
                                                                                       error);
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
    buffer_consume(&text, text_after(text.data, "\xef\xbb\xbf") ? 3 : 0);
    buffer_consume(&text, strspn(text.data, SPACE));
    while (text.length && strchr(SPACE, text.data[text.length - 1]))
        text.data[--text.length] = '\0';
    *token = text.data;
    return true;
}

bool input_read_piped(Buffer *text, Error *error) {
    Buffer bytes = {0};
    bool read = read_small_file("-", &bytes, error) && decode("standard input", &bytes, text, error);
    buffer_free(&bytes);
    if (read && strlen(buffer_text(text)) < text->length)
        return fail(error, ERROR_INVALID_REQUEST, "standard input holds a NUL, so it is not text");
    while (read && text->length && strchr("\r\n", text->data[text->length - 1]))
        text->data[--text->length] = '\0';
    return read;
}

bool input_is_utf8(const char *word) {
    return utf8_valid_prefix(word, strlen(word)) == strlen(word);
}
