// cJSON with its sharp edges covered: strict parsing, exact printing and typed, case-sensitive lookups.
#pragma once

#include <cJSON.h>
#include <stdint.h>

#include "runtime/common/base/buffer.h"
#include "runtime/common/base/error.h"

enum { JSON_MAX_DEPTH = 32 };
// The largest whole number below which doubles, and so JSON numbers, are exact.
#define JSON_MAX_INTEGER 9007199254740991

// Parses one value that fills `text`, which needs no terminator. Refuses, with ERROR_INVALID_JSON and the line and
// column: bad UTF-8, \u0000, malformed escapes, repeated keys, and nesting beyond `max_depth`. Lack of memory is
// ERROR_OUT_OF_MEMORY, and says nothing about the text.
cJSON *json_parse(const char *text, size_t length, int max_depth, Error *error);
// The same for a file that holds an object. Errors name the file and carry `code`.
cJSON *json_read_file(const char *path, ErrorCode code, Error *error);
// Writes the value indented, atomically and durably. What a file had as 8.0 stays so, since to Python it is not 8.
bool json_write_file(const char *path, const cJSON *value, Error *error);

// Prints on one line. Unlike cJSON's printer, every number reads back as the same double; non-finite ones are null.
void json_print(Buffer *out, const cJSON *value);
void json_print_number(Buffer *out, double number);
// Bytes that are not valid UTF-8 become U+FFFD.
void json_print_string(Buffer *out, const char *text, size_t length);
// Appends a comma and a member of an object. NULL is null.
void json_print_text_member(Buffer *out, const char *key, const char *text);

// Lookups accept a NULL object. A member that is null counts as missing.
const cJSON *json_get(const cJSON *object, const char *key);
// These give `fallback` when the member is missing or of another type.
const char *json_string(const cJSON *object, const char *key, const char *fallback);
double json_number(const cJSON *object, const char *key, double fallback);
int64_t json_integer(const cJSON *object, const char *key, int64_t fallback);
bool json_bool(const cJSON *object, const char *key, bool fallback);

bool json_is_integer(const cJSON *value);
// Has json_write_file give the value a point, if it is a number.
void json_make_float(cJSON *value);
// Whether an array, which may be NULL, has this string.
bool json_has_string(const cJSON *array, const char *text);
// Adds or replaces a member, taking ownership of `value` even on failure. Either may be NULL, which fails.
bool json_set(cJSON *object, const char *key, cJSON *value);
