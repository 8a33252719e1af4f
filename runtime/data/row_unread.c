// Nothing in a row is passed over in silence: it is named in a warning, or the row is refused.
#include <strings.h>

#include "runtime/data/message.h"
#include "runtime/data/row_encoder.h"
#include "runtime/data/sources/column_guess.h"
#include "runtime/data/sources/scan.h"

static bool has_value(const RowFields *fields, RowField field) {
    return !row_value_is_padding(&fields->values[field]);
}

// Tables spell it as pandas, Excel or JSON does.
static bool is_false(const RowValue *value) {
    if (!value->text)
        return value->kind == JSON_BOOLEAN && !json_view_is_true(value->json);
    const char *word = after_spaces(value->text);
    return strncasecmp(word, "false", 5) == 0 && *after_spaces(word + 5) == '\0';
}

static bool ends_with_question(JsonView messages) {
    JsonItems items = json_items(messages);
    while (json_items_next(&items))
        continue;
    Message last;
    return message_read(items.value, &last, &(Error){0}) && (last.role == ROLE_USER || last.role == ROLE_TOOL);
}

// Says what `values` would need as `columns` to be read as `shape`. Returns false.
static bool refuse(const char *name, const char *cause, const RowValue *values, RowShape shape, Error *error) {
    Buffer columns = {0};
    row_values_print_columns(values, row_shape_fields(shape), &columns);
    if (!columns.failed || fail_memory(error))
        error_set(error, ERROR_BAD_DATASET, "`%.100s` %s, set %s", name, cause, columns.data);
    buffer_free(&columns);
    return false;
}

static bool check_answered(RowEncoder *encoder, const RowFields *fields, Error *error) {
    RowValue values[ROW_FIELD_COUNT];
    memcpy(values, fields->values, sizeof values);
    RowShape shape = fields->shape;
    RowField answer = shape == SHAPE_ALPACA ? ROW_OUTPUT : ROW_COMPLETION;
    bool answered = !row_is_empty(encoder, answer);
    if (shape == SHAPE_MESSAGES) {
        JsonView messages;
        if (!row_get_json(encoder, ROW_MESSAGES, JSON_LIST, &messages, error))
            return false;
        answered = !ends_with_question(messages);
        values[ROW_PROMPT] = values[ROW_MESSAGES];
        shape = SHAPE_PROMPT;
    }
    values[answer] = values[ROW_CHOSEN];
    return answered || refuse(values[ROW_CHOSEN].name,
                              "holds the answer to this row's last question, and would be left out. To learn from "
                              "preference pairs, set `task` to \"dpo\". To train on the chosen answers alone",
                              values, shape, error);
}

// A pair with no prompt is taken to have it within its answers, which is wrong if it has one by another name.
static bool check_prompted(const RowEncoder *encoder, const RowFields *fields, Error *error) {
    RowValue values[ROW_FIELD_COUNT];
    memcpy(values, fields->values, sizeof values);
    char found[MOST_NAME_BYTES + 1];
    const char *question = has_value(fields, ROW_INPUT) ? values[ROW_INPUT].name : NULL;
    if (row_pair_prompt(encoder) != ROW_CHOSEN || row_answers_are_conversations(encoder) ||
        (!question && !name_list_find(&fields->others, column_is_question, found)))
        return true;
    values[ROW_INPUT].name = values[ROW_PROMPT].name = NULL;
    RowValue *prompt = &values[encoder->request->chat ? ROW_INSTRUCTION : ROW_PROMPT];
    prompt->name = question ? question : found;
    return refuse(prompt->name, "seems to hold this pair's prompt, and would be left out. To read it", values,
                  SHAPE_PAIR, error);
}

// Another name for `text` or `text_pair` is sure only where it leaves no doubt which the texts are.
static bool check_texts(const RowFields *fields, Error *error) {
    RowValue values[ROW_FIELD_COUNT];
    memcpy(values, fields->values, sizeof values);
    const char *text = values[ROW_TEXT].name, *pair = values[ROW_TEXT_PAIR].name;
    bool is_ours = row_names_match(text, "text");
    if (pair)
        return is_ours == row_names_match(pair, "text_pair") ||
               refuse(pair, "may or may not be the second of two texts. If it is", values, SHAPE_LABELLED_TEXT, error);
    char question[MOST_NAME_BYTES + 1];
    if (is_ours || !name_list_find(&fields->others, column_is_question, question))
        return true;
    values[ROW_TEXT_PAIR].name = text;
    values[ROW_TEXT].name = question;
    return refuse(question, "seems to be the first of two texts, and would be left out. To read both", values,
                  SHAPE_LABELLED_TEXT, error);
}

bool row_check_omissions(RowEncoder *encoder, const RowFields *fields, Error *error) {
    const RowValue *values = fields->values;
    for (RowFieldSet media = fields->present & ROW_MEDIA; media; media &= media - 1) {
        RowField field = row_first_field(media);
        if (has_value(fields, field) && !is_false(&values[field]))
            return refuse(values[field].name,
                          "cannot be read, since only text is trained on, and the text may make no sense without it. "
                          "To train on the text alone",
                          values, fields->shape, error);
    }
    bool is_settled = row_names_are_given(dataset_naming(encoder->request));
    if (fields->shape == SHAPE_PAIR)
        return is_settled || check_prompted(encoder, fields, error);
    if (fields->shape == SHAPE_LABELLED_TEXT)
        return is_settled || check_texts(fields, error);
    if (fields->shape != SHAPE_MESSAGES && fields->shape != SHAPE_PROMPT && fields->shape != SHAPE_ALPACA)
        return true;
    if (is_false(&values[ROW_LABEL]))
        return refuse(values[ROW_LABEL].name,
                      "is false, so this is a bad answer, and it would be learned as a good one. Remove such rows, or "
                      "to train on them all the same",
                      values, fields->shape, error);
    return !has_value(fields, ROW_CHOSEN) || check_answered(encoder, fields, error);
}

void row_note_unread(const RowEncoder *encoder, const RowFields *fields, const EncodedRow *row, RowCounts *counts) {
    NameList *unread = &counts->unread;
    if (!row_names_are_given(dataset_naming(encoder->request)))
        name_list_merge(unread, &fields->others);
    RowFieldSet read = row->blank ? row_shape_fields(fields->shape) : encoder->read;
    for (RowFieldSet rest = fields->present & ~read; rest; rest &= rest - 1)
        if (has_value(fields, row_first_field(rest))) {
            name_list_include(unread, fields->values[row_first_field(rest)].name);
            counts->fields_unread |= 1U << row_first_field(rest);
        }
    const Buffer *inner = &encoder->unrendered;
    for (size_t at = 0; at < inner->length; at += strlen(inner->data + at) + 1)
        name_list_include(&counts->unrendered, inner->data + at);
}
