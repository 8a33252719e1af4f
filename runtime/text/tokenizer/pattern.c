#include "runtime/text/tokenizer/pattern.h"

#include <ctype.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"

// PCRE2's own \s also takes U+180E.
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool translate_escape(char letter, bool in_class, Buffer *out) {
    if (letter == 's')
        buffer_append_text(out, in_class ? SPACES : "[" SPACES "]");
    else if (letter == 'S' && !in_class)
        buffer_append_text(out, "[^" SPACES "]");
    else if (letter && (!isalnum((unsigned char)letter) || strchr("pPdDrntfx", letter)))
        buffer_printf(out, "\\%c", letter);
    else
        return false;
    return true;
}

// Nested classes, intersections, most options, verbs, and the counts {,n} and {m,n}+.
static bool differs_between_engines(const char *at, bool in_class) {
    if (in_class)
        return *at == '[' || starts_with(at, "&&");
    if (starts_with(at, "(?"))
        return !(at[2] && strchr(":=!<>", at[2])) && !starts_with(at, "(?i:");
    if (*at == '{') {
        size_t count = strspn(at + 1, "0123456789,");
        return at[1] == ',' || (count && starts_with(at + 1 + count, "}+"));
    }
    return starts_with(at, "(*");
}

static bool translate(const char *source, Buffer *out, Error *error) {
    bool in_class = false;
    for (const char *at = source; *at; at++) {
        if (*at == '\\') {
            if (!translate_escape(*++at, in_class, out))
                return fail(error, ERROR_BAD_MODEL, "\\%.1s in a split pattern is not implemented", at);
            continue;
        }
        bool code_point = at - source >= 2 && starts_with(at - 2, "\\x{");
        if (!code_point && differs_between_engines(at, in_class))
            return fail(error, ERROR_BAD_MODEL, "the syntax at \"%.8s\" in a split pattern is not implemented", at);
        if (*at == '[' || *at == ']')
            in_class = *at == '[';
        buffer_append(out, at, 1);
    }
    return !out->failed || fail_memory(error);
}

static bool compile(Pattern *pattern, const Buffer *source, Error *error) {
    int status;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)buffer_text(source), source->length,
                                  PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &status, &offset, NULL);
    if (!pattern->code) {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(status, cause, sizeof cause);
        return fail(error, ERROR_BAD_MODEL, "a split pattern is invalid: %s", (const char *)cause);
    }
    uint32_t matches_empty = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty)
        return fail(error, ERROR_BAD_MODEL, "a split pattern that matches empty text is not implemented");
    pattern->compiled_to_machine_code = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return true;
}

bool pattern_compile(Pattern *pattern, const char *source, Error *error) {
    Buffer translated = {0};
    bool ok = translate(source, &translated, error) && compile(pattern, &translated, error);
    buffer_free(&translated);
    return ok;
}

void pattern_free(Pattern *pattern) {
    pcre2_code_free(pattern->code);
}

void pattern_quote(Buffer *out, const char *text) {
    for (; *text; text++)
        buffer_printf(out, ispunct((unsigned char)*text) ? "\\%c" : "%c", *text);
}

bool matcher_create(Matcher *matcher, Error *error) {
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    return (matcher->data && matcher->context) || fail_memory(error);
}

void matcher_expect(Matcher *matcher, size_t length) {
    pcre2_set_match_limit(matcher->context, (uint32_t)min_i64(100000 + 64 * (int64_t)length, UINT32_MAX));
}

void matcher_free(Matcher *matcher) {
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

bool pattern_find(const Pattern *pattern, Matcher *matcher, const char *text, size_t length, size_t from,
                  size_t match[2], Error *error) {
    int status = (pattern->compiled_to_machine_code ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)text, length, from, PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    if (status < 0 && status != PCRE2_ERROR_NOMATCH) {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(status, cause, sizeof cause);
        return fail(error, ERROR_BAD_MODEL, "the tokenizer's split pattern gave up: %s", (const char *)cause);
    }
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(matcher->data);
    match[0] = status < 0 ? length : offsets[0];
    match[1] = status < 0 ? length : offsets[1];
    return true;
}
