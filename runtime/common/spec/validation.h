// Judges a user's JSON by a table of fields, and says what is wrong in words that lead to the fix.
#pragma once

#include "runtime/common/spec/fields.h"

#define fail_spec(error, path, ...) fail_field(error, ERROR_INVALID_SPEC, path, __VA_ARGS__)

// Errors are ERROR_INVALID_SPEC with the field's dotted path. `warnings`, an array, may be NULL.
bool fields_validate(const Field *table, const cJSON *object, cJSON *warnings, Error *error);

// For the rows' own checks.
void fields_warn(cJSON *warnings, const char *format, ...) PRINTF_LIKE(2);
// Fails with "PATH must be EXPECTED, not VALUE".
bool fields_expected(const char *path, const char *expected, const cJSON *value, Error *error);
// The same, for one of `choices`, or else `otherwise`, which may be NULL.
bool fields_expected_choice(const char *path, const char *const *choices, const char *otherwise, const cJSON *value,
                            Error *error);
bool fields_is_text(const cJSON *value);
