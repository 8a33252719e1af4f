// Validates JSON objects against tables of fields. One row gives a field's type, range, default and description.
#pragma once

#include "runtime/common/base/json.h"

typedef enum {
    FIELD_USED,    // validated, and kept in the result with its default filled in
    FIELD_FOLDED,  // validated and kept only if given; the table's owner folds it into other fields
    FIELD_RENAMED, // another spelling of the field that `help` names
    FIELD_IGNORED, // cannot change the result: dropped with a warning
    FIELD_REFUSED, // not implemented: dropped if it is null or one of `neutral`, and refused otherwise
} FieldRole;

typedef enum {
    FIELD_CUSTOM, // `check` alone decides, and `schema` describes it
    FIELD_BOOLEAN,
    FIELD_INTEGER,
    FIELD_NUMBER,
    FIELD_STRING, // not empty
    FIELD_CHOICE,
    FIELD_NAMES, // a list of strings
    FIELD_OBJECT,
    FIELD_SECTION, // an object with a table of its own
} FieldType;

typedef struct {
    double minimum, maximum;
    bool above, below; // the minimum, or the maximum, is itself left out
} FieldRange;

typedef struct Field Field;
struct Field {
    const char *name; // NULL ends a table
    FieldType type;
    const char *fallback; // the default, as JSON; NULL for null
    const char *help;     // what it means, or what to do instead
    FieldRole role;
    FieldRange range;
    const char *choices;   // a JSON array of strings
    const char *neutral;   // a JSON array
    const Field *section;  // for FIELD_SECTION,
    const char *shorthand; // and the member that a plain string stands for
    const char *schema;    // JSON Schema
    bool (*check)(const cJSON *value, const char *path, Error *error);
};

#define FIELD_RANGE(low, high) .range = {.minimum = (low), .maximum = (high)}
#define FIELD_IGNORE(field_name)                                                                                       \
    { field_name, .role = FIELD_IGNORED }
#define FIELD_REFUSE(field_name, neutral_values, advice)                                                               \
    { field_name, .role = FIELD_REFUSED, .neutral = (neutral_values), .help = (advice) }
#define FIELD_RENAME(field_name, new_name)                                                                             \
    { field_name, .role = FIELD_RENAMED, .help = (new_name) }

#define fail_spec(error, path, ...) fail_field(error, ERROR_INVALID_SPEC, path, __VA_ARGS__)

// Returns the object with every used field, in the table's order. A null member counts as missing.
// Errors are ERROR_INVALID_SPEC with the field's dotted path. `warnings`, an array, may be NULL.
cJSON *fields_normalize(const Field *table, const cJSON *object, cJSON *warnings, Error *error);
const Field *fields_find(const Field *table, const char *name);
void fields_warn(cJSON *warnings, const char *format, ...) PRINTF_LIKE(2);
// Fails with "PATH must be EXPECTED, not VALUE".
bool fields_expected(const char *path, const char *expected, const cJSON *value, Error *error);
// Whether the value is a list of strings, none of them empty.
bool fields_is_names(const cJSON *value);
// `names` ends with NULL. A NULL `name` is not among them.
bool fields_is_among(const char *const *names, const char *name);

// PEFT's LoraConfig, plus `from` and `merge`. It serves both a spec's `lora` and an adapter_config.json.
extern const Field LORA_FIELDS[];
// The fields that an adapter brings with it, ending with NULL.
extern const char *const LORA_SETTINGS[];
