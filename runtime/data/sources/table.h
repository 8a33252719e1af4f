// CSV and TSV: finding the header and delimiter, and splitting rows. Cells are strings, whatever they look like.
#pragma once

#include "runtime/data/sources/dataset_file.h"
#include "runtime/data/sources/row_names.h"
#include "runtime/data/sources/scan.h"

typedef struct {
    char delimiter;
    bool padded;      // a space that follows a delimiter belongs to it
    bool whole_lines; // there is one column, so a delimiter is part of its text
} Dialect;

typedef struct {
    Dialect dialect;
    RowShape shape;
    size_t width;         // up to the last column that has a name
    Buffer fields, names; // for each column: the RowFieldSet that it supplies; its name, with a NUL
} Table;

// Moves `cursor` past the header, or on failure to the line at fault. The table needs freeing either way.
bool table_find_header(ScanCursor *cursor, const DatasetFile *file, char usual_delimiter, Table *table, Buffer *notices,
                       Error *error);
void table_free(Table *table);
// Replaces `cells` with the next row's, each with a NUL, and moves `cursor` past the row. Of a cell that supplies no
// field, only enough is kept to tell whether it is padding.
Scan table_next_row(const Table *table, ScanCursor *cursor, Buffer *cells, bool *blank, Error *error);
