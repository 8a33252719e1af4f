// The keys and column names that mean something in a row, and the shapes of row that they make.
#pragma once

#include "runtime/common/base/buffer.h"

typedef enum {
    FIELD_TEXT,
    FIELD_INPUT_IDS,
    FIELD_LABELS,
    FIELD_ATTENTION_MASK,
    FIELD_MESSAGES,
    FIELD_PROMPT,
    FIELD_COMPLETION,
    FIELD_INSTRUCTION,
    FIELD_INPUT,
    FIELD_OUTPUT,
    FIELD_SYSTEM,
    FIELD_HISTORY,
    FIELD_TOOLS,
    FIELD_COUNT,
    FIELD_NONE = FIELD_COUNT
} Field;

// In order of precedence, for a row that has the fields of several.
typedef enum { SHAPE_TOKENS, SHAPE_MESSAGES, SHAPE_PROMPT, SHAPE_ALPACA, SHAPE_TEXT, SHAPE_NONE } Shape;

// A bit for each Field. Start from {0}.
typedef struct {
    unsigned present, exact, repeated;
} FieldSet;

const char *field_name(Field field);

// The field that `name` now supplies, if any. Letter case and spaces around the name do not matter, but an exact
// name wins over another. With a `text_field`, that name supplies FIELD_TEXT and no other means anything.
Field fields_claim(FieldSet *set, const char *name, const char *text_field);
Shape fields_shape(unsigned present);
// Fails if two names supply a field of `shape` equally well.
bool fields_check_unique(const FieldSet *set, Shape shape, const char *text_field, Error *error);

// Adds a name to the list that fields_refuse shows.
void fields_list(Buffer *names, const char *name);
// Reports that a row has no shape. `kind` is "column" or "key". Returns false.
bool fields_refuse(const char *kind, const Buffer *names, const char *text_field, Error *error);
