// The keys and column names that mean something in a row, and the shapes of row that they make.
#pragma once

#include "runtime/common/base/json_view.h"

typedef enum {
    ROW_TEXT,
    ROW_INPUT_IDS,
    ROW_LABELS,
    ROW_ATTENTION_MASK,
    ROW_MESSAGES,
    ROW_PROMPT,
    ROW_COMPLETION,
    ROW_INSTRUCTION,
    ROW_INPUT,
    ROW_OUTPUT,
    ROW_SYSTEM,
    ROW_HISTORY,
    ROW_TOOLS,
    ROW_FIELD_COUNT,
    ROW_NO_FIELD = ROW_FIELD_COUNT
} RowField;

// In order of precedence, for a row that has the fields of several.
typedef enum { SHAPE_TOKENS, SHAPE_MESSAGES, SHAPE_PROMPT, SHAPE_ALPACA, SHAPE_TEXT, SHAPE_NONE } RowShape;

typedef struct {
    JsonKind kind; // JSON_NULL where it is missing
    JsonView json;
    const char *text; // of a string, and otherwise NULL
} RowValue;

// One row, whatever it was read from. Start from {0}, and keep it for the next row.
typedef struct {
    RowShape shape;
    RowValue values[ROW_FIELD_COUNT];
    Buffer strings[ROW_FIELD_COUNT], key; // room for a source to decode into
} RowFields;

void row_fields_clear(RowFields *fields);
void row_fields_free(RowFields *fields);

// The fields that a row's keys or a table's columns supply, with a bit for each. Start from {0}.
typedef struct {
    unsigned present, exact, repeated;
} RowNames;

const char *row_field_name(RowField field);

// The field that `name` now supplies, if any. Letter case and spaces around the name do not matter, but an exact
// name wins over another. With a `text_field`, that name supplies ROW_TEXT and no other means anything.
RowField row_names_claim(RowNames *set, const char *name, const char *text_field);
RowShape row_shape(unsigned present);
// Fails if two names supply a field of `shape` equally well.
bool row_names_check_unique(const RowNames *set, RowShape shape, const char *text_field, Error *error);

// Adds a name to the list that row_names_refuse shows.
void row_names_list(Buffer *names, const char *name);
// Reports that a row has no shape. `kind` is "column" or "key". Returns false.
bool row_names_refuse(const char *kind, const Buffer *names, const char *text_field, Error *error);
