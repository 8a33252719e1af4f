#include "runtime/common/spec/columns.h"

#include <stdio.h>
#include <string.h>

#include "runtime/common/spec/validation.h"

#define MASKS (ROW_HAS(ATTENTION_MASK) | ROW_HAS(COMPLETION_MASK) | ROW_HAS(ASSISTANT_MASKS))
#define ALPACA_CONTEXT (ROW_HAS(INPUT) | ROW_HAS(HISTORY) | ROW_CHAT_CONTEXT)

enum { READABLE_FIELDS = ROW_IMAGES };

const RowFieldNames ROW_FIELDS[ROW_FIELD_COUNT] = {
    [ROW_TEXT] = {.name = "text"},
    [ROW_TEXT_PAIR] = {.name = "text_pair"},
    [ROW_INPUT_IDS] = {.name = "input_ids"},
    [ROW_TOKEN_TYPE_IDS] = {.name = "token_type_ids"},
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
    [ROW_CHOSEN] = {"chosen", .alias = "preferred_output"},
    [ROW_REJECTED] = {"rejected", .alias = "non_preferred_output"},
    [ROW_PROMPT_IDS] = {.name = "prompt_ids"},
    [ROW_CHOSEN_IDS] = {.name = "chosen_ids"},
    [ROW_REJECTED_IDS] = {.name = "rejected_ids"},
    [ROW_IMAGES] = {"images", .alias = "image"},
    [ROW_VIDEOS] = {"videos", .alias = "video"},
    [ROW_AUDIOS] = {"audios", .alias = "audio"},
};

const RowShapeFields ROW_SHAPES[SHAPE_NONE + 1] = {
    [SHAPE_TOKENS] = {TASK_CAUSAL_LM, ROW_HAS(INPUT_IDS), ROW_HAS(LABELS) | MASKS},
    [SHAPE_MESSAGES] = {TASK_CAUSAL_LM, ROW_HAS(MESSAGES), ROW_CHAT_CONTEXT},
    [SHAPE_PROMPT] = {TASK_CAUSAL_LM, ROW_HAS(PROMPT) | ROW_HAS(COMPLETION), ROW_CHAT_CONTEXT},
    [SHAPE_ALPACA] = {TASK_CAUSAL_LM, ROW_HAS(INSTRUCTION) | ROW_HAS(OUTPUT), ALPACA_CONTEXT},
    [SHAPE_TEXT] = {TASK_CAUSAL_LM, ROW_HAS(TEXT), 0},
    [SHAPE_PAIR_TOKENS] = {TASK_DPO, ROW_HAS(PROMPT_IDS) | ROW_HAS(CHOSEN_IDS) | ROW_HAS(REJECTED_IDS), 0},
    [SHAPE_PAIR] = {TASK_DPO, ROW_HAS(CHOSEN) | ROW_HAS(REJECTED),
                    ROW_HAS(PROMPT) | ROW_HAS(MESSAGES) | ROW_HAS(INSTRUCTION) | ALPACA_CONTEXT},
    [SHAPE_LABELLED_TOKENS] = {TASK_CLASSIFICATION, ROW_HAS(INPUT_IDS) | ROW_HAS(LABEL),
                               ROW_HAS(ATTENTION_MASK) | ROW_HAS(TOKEN_TYPE_IDS)},
    [SHAPE_LABELLED_TEXT] = {TASK_CLASSIFICATION, ROW_HAS(TEXT) | ROW_HAS(LABEL), ROW_HAS(TEXT_PAIR)},
};

const char *const ROW_SHAPES_IN_WORDS[] = {
    [TASK_CAUSAL_LM] = "text, messages, prompt and completion, instruction and output, or input_ids",
    [TASK_DPO] = "chosen and rejected, or prompt_ids, chosen_ids and rejected_ids",
    [TASK_CLASSIFICATION] = "text and label, or input_ids and label",
};

RowField row_field_named(const char *name) {
    for (int field = 0; field < READABLE_FIELDS; field++)
        if (strcmp(name, ROW_FIELDS[field].name) == 0)
            return (RowField)field;
    return ROW_FIELD_COUNT;
}

RowShape row_shape(TaskKind task, RowFieldSet present) {
    RowShape shape = 0;
    while (shape < SHAPE_NONE && (ROW_SHAPES[shape].task != task || (ROW_SHAPES[shape].required & ~present)))
        shape++;
    return shape;
}

// The task that asks the least of a row comes last.
const char *row_other_task(TaskKind task, RowFieldSet present) {
    static const struct {
        TaskKind task;
        const char *advice;
    } OTHERS[] = {
        {TASK_DPO, ". To learn from preference pairs, set `task` to \"dpo\""},
        {TASK_CLASSIFICATION, ". To learn to predict the label, set `task` to \"classification\""},
        {TASK_CAUSAL_LM, ". To learn to write such rows, set `task` to \"causal_lm\""},
    };
    for (size_t i = 0; i < COUNT_OF(OTHERS); i++)
        if (row_shape(OTHERS[i].task, present) != SHAPE_NONE)
            return OTHERS[i].task == task ? "" : OTHERS[i].advice;
    return "";
}

typedef struct {
    char text[512];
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
    for (const cJSON *column = value->child; column; column = column->next)
        if (!check_column(value, column, path, error))
            return false;
    return true;
}

RowFieldSet row_naming_given(RowNaming naming) {
    RowFieldSet given = naming.text_field ? ROW_HAS(TEXT) : 0;
    for (const cJSON *column = naming.columns ? naming.columns->child : NULL; column; column = column->next)
        given |= 1U << row_field_named(column->string);
    return given;
}

bool columns_check_shape(const cJSON *value, TaskKind task, const char *path, Error *error) {
    RowFieldSet named = row_naming_given((RowNaming){.columns = value});
    RowShape shape = row_shape(task, named);
    const char *advice = row_other_task(task, named);
    if (shape == SHAPE_NONE)
        return fail_spec(error, path, "%s makes no kind of row: it must name %s%s", path, ROW_SHAPES_IN_WORDS[task],
                         advice);
    RowFieldSet spare = named & ~row_shape_fields(shape);
    return !spare || fail_spec(error, path, "%s mixes kinds of row: %s is not read beside %s, whose row may have %s%s",
                               path, ROW_FIELDS[row_first_field(spare)].name,
                               ROW_FIELDS[row_first_field(ROW_SHAPES[shape].required)].name,
                               in_words(row_shape_fields(shape)).text, advice);
}
