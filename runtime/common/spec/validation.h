// Judges a user's JSON by a table of fields, and says what is wrong in words that lead to the fix.
#pragma once

#include "runtime/common/spec/fields.h"
#include "runtime/common/spec/review.h"

#define fail_spec(error, path, ...) fail_field(error, ERROR_INVALID_SPEC, path, __VA_ARGS__)

// Faults are ERROR_INVALID_SPEC with the field's dotted path. What is at fault is removed from the object, so that
// fields_read takes the rest.
void fields_review(const Field *table, cJSON *object, Review *review);
// The same, for the first fault alone.
bool fields_validate(const Field *table, cJSON *object, Error *error);

// For the rows' own checks.
// Fails with "PATH must be EXPECTED, not VALUE".
bool fields_expected(const char *path, const char *expected, const cJSON *value, Error *error);
// The same, for one of `choices`, or else `otherwise`, which may be NULL.
bool fields_expected_choice(const char *path, const char *const *choices, const char *otherwise, const cJSON *value,
                            Error *error);
bool fields_is_text(const cJSON *value);
