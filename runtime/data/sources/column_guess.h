// The error for a row that has no shape, with a guess at the `columns` that would give it one.
#pragma once

#include "runtime/data/sources/row_fields.h"
#include "runtime/data/sources/row_names.h"

typedef struct {
    char name[128];
    size_t score; // 0 while there is no candidate
    bool is_messages;
} GuessedColumn;

// Start from {0}.
typedef struct {
    NameList found;
    RowNames known;
    GuessedColumn fields[ROW_FIELD_COUNT]; // by our own names
    GuessedColumn question, answer, messages, text, rows;
} ColumnGuess;

// For each key or column, with its value in the row at hand.
void column_guess_add(ColumnGuess *guess, const RowValue *value);
// `kind` is "column" or "key", and `missing` is row_names_missing's. Returns false.
bool column_guess_refuse(const ColumnGuess *guess, const char *kind, const DatasetSpec *spec, RowFieldSet missing,
                         Error *error);
