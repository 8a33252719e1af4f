#include "runtime/common/spec/columns.h"

#include <stdio.h>
#include <string.h>

#include "runtime/common/spec/validation.h"

#define MASKS (ROW_HAS(ATTENTION_MASK) | ROW_HAS(COMPLETION_MASK) | ROW_HAS(ASSISTANT_MASKS))

enum { READABLE_FIELDS = ROW_LABEL };

const RowFieldNames ROW_FIELDS[ROW_FIELD_COUNT] = {
    [ROW_TEXT] = {.name = "text"},
    [ROW_INPUT_IDS] = {.name = "input_ids"},
    [ROW_LABELS] = {.name = "labels"},
    [ROW_ATTENTION_MASK] = {.name = "attention_mask"},
    [ROW_COMPLETION_MASK] = {.name = "completion_mask"},
    [ROW_ASSISTANT_MASKS] = {"assistant_masks", .weak_alias = "assistant_mask"},
    [ROW_MESSAGES] = {"messages", "conversations", .weak_alias = "conversation"},
    [ROW_PROMPT] = {.name = "prompt"},
    [ROW_COMPLETION] = {.name = "completion"},
    [ROW_INSTRUCTION] = {.name = "instruction"},
    [ROW_INPUT] = {"input", .alias = "context"},
    [ROW_OUTPUT] = {"output", .alias = "response"},
    [ROW_HISTORY] = {.name = "history"},
    [ROW_SYSTEM] = {"system", .weak_alias = "system_prompt"},
    [ROW_TOOLS] = {"tools", .weak_alias = "functions"},
    [ROW_CHAT_TEMPLATE_KWARGS] = {.name = "chat_template_kwargs"},
    [ROW_LABEL] = {"label", .alias = "kto_tag"},
    [ROW_CHOSEN] = {.name = "chosen"},
    [ROW_REJECTED] = {.name = "rejected"},
    [ROW_IMAGES] = {"images", .alias = "image"},
    [ROW_VIDEOS] = {"videos", .alias = "video"},
    [ROW_AUDIOS] = {"audios", .alias = "audio"},
};

const RowShapeFields ROW_SHAPES[SHAPE_NONE] = {
    [SHAPE_TOKENS] = {ROW_HAS(INPUT_IDS), ROW_HAS(LABELS) | MASKS},
    [SHAPE_MESSAGES] = {ROW_HAS(MESSAGES), ROW_CHAT_CONTEXT},
    [SHAPE_PROMPT] = {ROW_HAS(PROMPT) | ROW_HAS(COMPLETION), ROW_CHAT_CONTEXT},
    [SHAPE_ALPACA] = {ROW_HAS(INSTRUCTION) | ROW_HAS(OUTPUT), ROW_HAS(INPUT) | ROW_HAS(HISTORY) | ROW_CHAT_CONTEXT},
    [SHAPE_TEXT] = {ROW_HAS(TEXT), 0},
};

RowField row_field_named(const char *name) {
    for (int field = 0; field < READABLE_FIELDS; field++)
        if (strcmp(name, ROW_FIELDS[field].name) == 0)
            return (RowField)field;
    return ROW_FIELD_COUNT;
}

RowShape row_shape(RowFieldSet present) {
    RowShape shape = 0;
    while (shape < SHAPE_NONE && (present & ROW_SHAPES[shape].required) != ROW_SHAPES[shape].required)
        shape++;
    return shape;
}

typedef struct {
    char text[256];
} FieldsInWords;

static FieldsInWords in_words(RowFieldSet fields) {
    FieldsInWords words = {""};
    for (size_t length = 0; fields && length < sizeof words.text; fields &= fields - 1)
        length += (size_t)snprintf(words.text + length, sizeof words.text - length, "%s%s", length ? ", " : "",
                                   ROW_FIELDS[row_first_field(fields)].name);
    return words;
}

// Ids may be their own labels, and one mask may do for another.
static bool may_share_a_column(RowField first, RowField second) {
    RowFieldSet both = 1U << first | 1U << second;
    return both == (ROW_HAS(INPUT_IDS) | ROW_HAS(LABELS)) || (both & MASKS) == both;
}

static bool check_column(const cJSON *columns, const cJSON *column, const char *path, Error *error) {
    RowField field = row_field_named(column->string);
    if (field == ROW_FIELD_COUNT)
        return fail_spec(error, path,
                         "%s maps our fields to the file's names, as in {\"prompt\": \"question\"}, and \"%.60s\" is "
                         "not one of ours: %s",
                         path, column->string, in_words((1U << READABLE_FIELDS) - 1).text);
    if (!fields_is_text(column))
        return fields_expected(path, "an object of column names", columns, error);
    for (const cJSON *other = columns->child; other != column; other = other->next)
        if (strcmp(other->valuestring, column->valuestring) == 0 &&
            !may_share_a_column(row_field_named(other->string), field))
            return fail_spec(error, path, "%s names \"%.60s\" as both %s and %s", path, column->valuestring,
                             other->string, column->string);
    return true;
}

// cJSON links an object's members backwards in a ring.
static bool stands_beside(const cJSON *member, const char *name) {
    for (const cJSON *other = member->prev; other && other != member; other = other->prev)
        if (strcmp(other->string, name) == 0)
            return !cJSON_IsNull(other);
    return false;
}

bool columns_check(const cJSON *value, const char *path, Error *error) {
    if (stands_beside(value, "text_field"))
        return fail_spec(error, path, "%s and text_field both say what to read; keep one of them", path);
    RowFieldSet named = 0;
    for (const cJSON *column = value->child; column; column = column->next) {
        if (!check_column(value, column, path, error))
            return false;
        named |= 1U << row_field_named(column->string);
    }
    RowShape shape = row_shape(named);
    if (shape == SHAPE_NONE)
        return fail_spec(error, path, "%s makes no kind of row: it must name " ROW_SHAPES_IN_WORDS, path);
    RowFieldSet spare = named & ~row_shape_fields(shape);
    return !spare || fail_spec(error, path, "%s mixes kinds of row: %s is not read beside %s, whose row may have %s",
                               path, ROW_FIELDS[row_first_field(spare)].name,
                               ROW_FIELDS[row_first_field(ROW_SHAPES[shape].required)].name,
                               in_words(row_shape_fields(shape)).text);
}
