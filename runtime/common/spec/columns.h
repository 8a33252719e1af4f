// The fields that a dataset's row may have, the shapes of row that they make, and `columns`, which gives them other
// names.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/common/spec/task_kind.h"

typedef enum {
    ROW_TEXT,
    ROW_TEXT_PAIR,
    ROW_INPUT_IDS,
    ROW_TOKEN_TYPE_IDS,
    ROW_LABELS,
    ROW_ATTENTION_MASK,
    ROW_COMPLETION_MASK,
    ROW_ASSISTANT_MASKS,
    ROW_MESSAGES,
    ROW_PROMPT,
    ROW_COMPLETION,
    ROW_INSTRUCTION,
    ROW_INPUT,
    ROW_OUTPUT,
    ROW_HISTORY,
    ROW_SYSTEM,
    ROW_TOOLS,
    ROW_CHAT_TEMPLATE_KWARGS,
    ROW_LABEL,
    ROW_CHOSEN,
    ROW_REJECTED,
    ROW_PROMPT_IDS,
    ROW_CHOSEN_IDS,
    ROW_REJECTED_IDS,
    // No shape has the rest. They are known because it can be wrong to leave them out.
    ROW_IMAGES,
    ROW_VIDEOS,
    ROW_AUDIOS,
    ROW_FIELD_COUNT
} RowField;

// A bit for each field.
typedef unsigned RowFieldSet;
#define ROW_HAS(field) (1U << ROW_##field)
#define ROW_CHAT_CONTEXT (ROW_HAS(SYSTEM) | ROW_HAS(TOOLS) | ROW_HAS(CHAT_TEMPLATE_KWARGS))
#define ROW_MEDIA (ROW_HAS(IMAGES) | ROW_HAS(VIDEOS) | ROW_HAS(AUDIOS))

// for (RowFieldSet rest = set; rest; rest &= rest - 1) visits each.
static inline RowField row_first_field(RowFieldSet set) {
    return (RowField)__builtin_ctz(set);
}

typedef struct {
    const char *name, *alias;
    const char *weak_alias; // which may well mean something else, and so gives way to any other reading
} RowFieldNames;

extern const RowFieldNames ROW_FIELDS[ROW_FIELD_COUNT];

// ROW_FIELD_COUNT unless `name` is exactly that of a field which some shape has.
RowField row_field_named(const char *name);

// Each task's are in order of precedence, for a row that has the fields of several.
typedef enum {
    SHAPE_TOKENS,
    SHAPE_MESSAGES,
    SHAPE_PROMPT,
    SHAPE_ALPACA,
    SHAPE_TEXT,
    SHAPE_PAIR_TOKENS,
    SHAPE_PAIR,
    SHAPE_LABELLED_TOKENS,
    SHAPE_LABELLED_TEXT,
    SHAPE_NONE
} RowShape;

typedef struct {
    TaskKind task;
    RowFieldSet required, optional;
} RowShapeFields;

extern const RowShapeFields ROW_SHAPES[SHAPE_NONE + 1];
// For each task, the fields that its shapes require.
extern const char *const ROW_SHAPES_IN_WORDS[];

RowShape row_shape(TaskKind task, RowFieldSet present);

static inline RowFieldSet row_shape_fields(RowShape shape) {
    return ROW_SHAPES[shape].required | ROW_SHAPES[shape].optional;
}

// A sentence that names another task whose rows have these fields, or else an empty string.
const char *row_other_task(TaskKind task, RowFieldSet present);

// What decides which of a row's names is which field.
typedef struct {
    TaskKind task;
    const cJSON *columns;   // a dataset's, or NULL
    const char *text_field; // likewise
} RowNaming;

// The fields that it gives names for.
RowFieldSet row_naming_given(RowNaming naming);

// `value` is a member of a dataset's object.
bool columns_check(const cJSON *value, const char *path, Error *error);
// After that: whether its fields make a row of the task.
bool columns_check_shape(const cJSON *value, TaskKind task, const char *path, Error *error);
