// Structs that are read from JSON and printed back by a table of fields.
//
// A .def file has one row for each field: FIELD(C type, name, default as JSON, help, more members of Field...). The
// rows make the struct, its `has` (false where the JSON is null, and the member is then zero), and the table.
#pragma once

#include <stddef.h>

#include "runtime/common/base/json.h"

typedef enum {
    FIELD_USED,    // a member, with its default filled in
    FIELD_FOLDED,  // a member that is never printed: the table's owner folds it into other fields
    FIELD_RENAMED, // another spelling of the field that `help` names
    FIELD_IGNORED, // cannot change the result: dropped with a warning
    FIELD_REFUSED, // not implemented: dropped if it is null or one of `neutral`, and refused otherwise
} FieldRole;

typedef enum {
    FIELD_JSON, // a cJSON *: an object, unless the row has a `schema`
    FIELD_BOOLEAN,
    FIELD_INTEGER,
    FIELD_NUMBER,
    FIELD_STRING,  // not empty
    FIELD_ENUM,    // the index of one of `choices`
    FIELD_SECTION, // a struct with a table of its own
} FieldType;

typedef enum {
    FIELD_FOR_COMMANDS = 1 << 0,     // only a job with a command takes it,
    FIELD_FOR_ALL = 1 << 1,          // or any job; with neither flag, only a job with a model
    FIELD_RESUMABLE = 1 << 2,        // a resume may change it
    FIELD_NAMES_INPUT = 1 << 3,      // it says where an input lies, and nothing about what is made of it
    FIELD_OF_ADAPTER = 1 << 4,       // an adapter that is continued brings its own
    FIELD_NULL_IS_ZERO = 1 << 5,     // and not the default
    FIELD_PRINTED_IF_SET = 1 << 6,   // and otherwise left out, for where null means something else
    FIELD_OF_DPO = 1 << 7,           // no other task takes it
    FIELD_MAY_BE_JSON_TEXT = 1 << 8, // a string that holds the object will do
    FIELD_HOLDS_TEXT = 1 << 9,       // JSON whose items or members are strings, even where YAML's look like numbers
} FieldFlag;

typedef struct {
    double minimum, maximum;
    bool above, below; // the minimum, or the maximum, is itself left out
} FieldRange;

enum { FIELD_MAX_ITEMS = 1000 };

typedef struct Field Field;
struct Field {
    const char *name; // NULL ends a table
    FieldRole role;
    FieldType type;
    unsigned flags;
    size_t offset, has_offset;
    const char *fallback; // the default, as JSON; NULL for null
    const char *help;     // what it means, or what to do instead
    FieldRange range;
    const char *const *choices; // for an enum or a string, ending with NULL; beside a `schema`, only examples
    const char *zero_name;      // a word that stands for an integer's 0
    const char *neutral;        // a JSON array
    const Field *section;       // for FIELD_SECTION,
    const char *shorthand;      // and the member that a plain string stands for
    size_t item_size;           // of a section that may be a list. Its struct starts with a pointer to the next
    const char *schema;         // JSON Schema, where `check` alone decides
    bool (*check)(const cJSON *value, const char *path, Error *error);
};

// What FIELD is defined as, to make a struct's members, its `has`, and the rows of its table.
#define FIELD_MEMBER(c_type, member, ...) c_type member;
#define FIELD_PRESENCE(c_type, member, ...) bool member;
#define FIELD_ROW(record, c_type, member, default_json, ...)                                                           \
    {#member,                                                                                                          \
     .type = FIELD_TYPE_OF((record){0}.member),                                                                        \
     .offset = offsetof(record, member),                                                                               \
     .has_offset = offsetof(record, has.member),                                                                       \
     .fallback = (default_json),                                                                                       \
     .help = __VA_ARGS__},
// clang-format off
#define FIELD_TYPE_OF(value)                                                                                           \
    _Generic((value), cJSON *: FIELD_JSON, bool: FIELD_BOOLEAN, int64_t: FIELD_INTEGER, double: FIELD_NUMBER,          \
             char *: FIELD_STRING, unsigned: FIELD_ENUM, default: FIELD_SECTION)
// clang-format on

#define FIELD_RANGE(low, high) .range = {.minimum = (low), .maximum = (high)}
#define FIELD_IGNORE(field_name)                                                                                       \
    { field_name, .role = FIELD_IGNORED }
#define FIELD_REFUSE(field_name, neutral_values, advice)                                                               \
    { field_name, .role = FIELD_REFUSED, .neutral = (neutral_values), .help = (advice) }
#define FIELD_RENAME(field_name, new_name)                                                                             \
    { field_name, .role = FIELD_RENAMED, .help = (new_name) }

#define FIELD_SET(record, member, value) ((record)->member = (value), (record)->has.member = true)
#define FIELD_UNSET(record, member) ((record)->member = 0, (record)->has.member = false)

// A record is the table's struct. It starts zeroed, and owns its strings and JSON even after a failure.

// Sets the fields that the object gives, and checks only their types. A null member counts as missing.
bool fields_read(const Field *table, const cJSON *object, void *record, Error *error);
// Gives each field that is unset its default.
bool fields_fill(const Field *table, void *record, Error *error);
// Every used field that has none of the flags in `except`, in the table's order. NULL for lack of memory.
cJSON *fields_to_json(const Field *table, const void *record, unsigned except);
void fields_free(const Field *table, void *record);

const Field *fields_find(const Field *table, const char *name);
// The field that a renamed one stands for, or else the field itself.
const Field *field_meant(const Field *table, const Field *field);
bool field_is_member(const Field *field);
bool field_is_set(const Field *field, const void *record);
cJSON *field_to_json(const Field *field, const void *record);
bool field_set(const Field *field, const cJSON *value, void *record, Error *error);
void field_unset(const Field *field, void *record);

// The place of `name` among `names`, which end with NULL, or -1. `name` may be NULL.
int choice_index(const char *const *names, const char *name);
