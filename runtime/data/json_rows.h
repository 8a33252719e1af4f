// Finds the rows of a JSON array, or of values that follow one another over any number of lines, without parsing them.
#pragma once

#include "runtime/common/base/json_view.h"
#include "runtime/data/record.h"

typedef enum {
    JSON_BETWEEN_VALUES, // not an array
    JSON_BEFORE_ELEMENT,
    JSON_AFTER_ELEMENT,
    JSON_AFTER_ARRAY,
} JsonPlace;

// Moves `cursor` past the next row, or as far as the start of what is incomplete or at fault.
// At the end it finds a record with NULL text.
Scan json_next_row(JsonPlace *place, Cursor *cursor, Record *record, Error *error);
// Reads NaN and Infinity as null: Python writes them, and pandas has NaN for every missing value.
// On failure, moves `line` from the row's first line to the one at fault.
bool json_view_row(const Record *record, JsonView *row, int64_t *line, Error *error);
