// Text that comes from people: numbers they type, JSON their editors save, and names that reach a terminal.
#pragma once

#include <string.h>

#include "runtime/common/base/json.h"

static inline bool text_equals(const char *a, const char *b) {
    return a && b && strcmp(a, b) == 0;
}

// What follows `prefix`, or NULL if `text` is NULL or starts otherwise.
static inline const char *text_after(const char *text, const char *prefix) {
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

// Decimal digits only, up to JSON_MAX_INTEGER.
bool text_to_count(const char *text, int64_t *count);
// Appends `text` with all but letters, digits and -._~ percent-encoded.
void text_append_escaped(Buffer *out, const char *text);

// json_parse for text in UTF-8, UTF-16 or UTF-32, as the standard has it. Its errors name the usual slips.
cJSON *text_parse_json(const char *bytes, size_t size, Error *error);
