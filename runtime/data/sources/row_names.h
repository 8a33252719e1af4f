// Which of a row's keys, or of a table's columns, supplies which field.
//
// Letter case and spaces around a name do not matter, but an exact name wins over another. With `columns` or
// `text_field`, only the names that it gives mean anything, and beside `text_field` a classifier's label.
#pragma once

#include "runtime/common/spec/columns.h"

// Start from {0}.
typedef struct {
    RowFieldSet present, weak, repeated;
    uint8_t ranks[ROW_FIELD_COUNT]; // of the name that supplies each
} RowNames;

bool row_names_match(const char *a, const char *b);

// Whether the spec says what to read.
static inline bool row_names_are_given(RowNaming naming) {
    return naming.columns || naming.text_field;
}

// The name that the spec gives a field, or NULL.
const char *row_names_given_for(RowNaming naming, RowField field);

// The fields that `name` now supplies, in place of any earlier name. Unless the spec names them, a name whose value
// is null gives way to any that has a value.
RowFieldSet row_names_claim(RowNames *set, RowNaming naming, const char *name, bool is_null);

// The fields that the spec names, and no name supplies. Where rows are `sparse`, each may leave out an optional one.
RowFieldSet row_names_missing(const RowNames *set, RowNaming naming, bool sparse);
// Goes by the `filled` fields if they make a shape, since exports of mixed rows give each row every key.
RowShape row_names_shape(const RowNames *set, RowNaming naming, RowFieldSet filled, bool sparse);
// Fails if two names supply a field of `shape` equally well.
bool row_names_check_unique(const RowNames *set, RowNaming naming, RowShape shape, Error *error);
