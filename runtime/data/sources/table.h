// CSV and TSV: finding the header and delimiter, and splitting rows. Cells are strings, whatever they look like.
#pragma once

#include "runtime/data/sources/row_fields.h"
#include "runtime/data/sources/scan.h"

typedef struct {
    char delimiter;
    bool padded;      // a space that follows a delimiter belongs to it
    bool whole_lines; // there is one column, so a delimiter is part of its text
} Dialect;

typedef struct {
    Dialect dialect;
    RowShape shape;
    size_t width; // up to the last column that has a name
    struct {
        size_t column;
        RowField field;
    } used[ROW_FIELD_COUNT]; // in column order
    size_t used_count;
} Table;

typedef struct {
    const char *text_field; // may be NULL
    char delimiter;         // the user's, or 0
    char usual_delimiter;   // the format's
} TableHints;

// Moves `cursor` past the header, or on failure to the line at fault.
bool table_find_header(ScanCursor *cursor, TableHints hints, Table *table, Buffer *notices, Error *error);
// Replaces `cells` with the next row's cells of the `used` columns, and moves `cursor` past the row.
Scan table_next_row(const Table *table, ScanCursor *cursor, Buffer *cells, bool *blank, Error *error);
