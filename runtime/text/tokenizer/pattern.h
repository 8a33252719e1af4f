// The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2.
#pragma once

#include <pcre2.h>

#include "runtime/common/base/buffer.h"

typedef struct {
    pcre2_code *code;
    bool compiled_to_machine_code;
} Pattern;

// One thread's memory for searches.
typedef struct {
    pcre2_match_data *data;
    pcre2_match_context *context;
} Matcher;

// Refuses what the two engines would read differently, and patterns that can match nothing at all.
bool pattern_compile(Pattern *pattern, const char *source, Error *error);
void pattern_free(Pattern *pattern);
// Appends a pattern that matches just `text`.
void pattern_quote(Buffer *out, const char *text);

bool matcher_create(Matcher *matcher, Error *error);
// Bounds the backtracking of each later search, in proportion to the longest text it will see.
void matcher_expect(Matcher *matcher, size_t length);
void matcher_free(Matcher *matcher);

// The first match at or after `from`, as [match[0], match[1]). Both are `length` if there is none.
bool pattern_find(const Pattern *pattern, Matcher *matcher, const char *text, size_t length, size_t from,
                  size_t match[2], Error *error);
