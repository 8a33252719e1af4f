// One row's values, whatever it was read from.
#pragma once

#include "runtime/common/base/json_view.h"
#include "runtime/common/spec/columns.h"
#include "runtime/data/sources/name_list.h"

typedef struct {
    JsonKind kind;    // JSON_NULL where it is missing
    JsonView json;    // missing for a table's cell, which is a string whatever it looks like
    const char *text; // of a string, and otherwise NULL. It may hold NULs, and one follows it
    size_t length;
    const char *name; // the file's own, or NULL where the row lacks it
} RowValue;

// Start from {0}, and keep it for the next row.
typedef struct {
    RowShape shape;
    RowFieldSet present; // that have a name
    RowValue values[ROW_FIELD_COUNT];
    NameList others; // the keys or columns that supply no field, and are not padding
    Buffer strings[ROW_FIELD_COUNT], names[ROW_FIELD_COUNT], key; // room for a source to decode into
} RowFields;

static inline void row_fields_set(RowFields *fields, RowField field, RowValue value) {
    fields->values[field] = value;
    fields->present |= 1U << field;
}

void row_fields_clear(RowFields *fields);
void row_fields_free(RowFields *fields);

// Null, or an empty string, list or object, or the JSON text of one: what exports write where a row has no value.
// A string of a JSON row need not have been decoded.
bool row_value_is_padding(const RowValue *value);
// Whether it is a list that starts with a message, or a decoded string that is written as one.
bool row_value_is_messages(const RowValue *value);
// Missing unless it is a message.
JsonView message_role(JsonView message);

// Appends `"columns": {...}`, which maps those of `fields` that have a name to it.
void row_values_print_columns(const RowValue values[ROW_FIELD_COUNT], RowFieldSet fields, Buffer *text);
// The same for a question and its answer, as the row that a chat template wraps, with what else such a row can use.
// With no `answer` the row is a preference pair.
void row_values_print_wrapped(const RowValue values[ROW_FIELD_COUNT], const char *question, const char *answer,
                              Buffer *text);
