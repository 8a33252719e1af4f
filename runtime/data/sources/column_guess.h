// The error for a row that has no shape, with a guess at the `columns` that would give it one.
#pragma once

#include "runtime/data/sources/row_fields.h"
#include "runtime/data/sources/row_names.h"

typedef struct {
    char name[128];
    size_t score; // 0 while there is no candidate
    bool is_messages;
} GuessedColumn;

// Set `naming`, and zero the rest.
typedef struct {
    RowNaming naming;
    NameList found;
    RowNames known;
    GuessedColumn fields[ROW_FIELD_COUNT]; // by our own names
    GuessedColumn question, answer, messages, text, rows;
    GuessedColumn chosen, rejected, label;
} ColumnGuess;

// Whether a column of this name usually holds a question.
bool column_is_question(const char *name);
// For each key or column, with its value in the row at hand.
void column_guess_add(ColumnGuess *guess, const RowValue *value);
// `kind` is "column" or "key", and `missing` is row_names_missing's. Returns false.
bool column_guess_refuse(const ColumnGuess *guess, const char *kind, RowFieldSet missing, Error *error);
