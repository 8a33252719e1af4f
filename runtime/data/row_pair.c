// Preference pairs: where the prompt is, and whether the pair is text or a conversation.
#include "runtime/data/row_encoder.h"
#include "runtime/data/sources/scan.h"

// OpenAI's `input` is an object, which a table has as text.
static bool input_holds_request(const RowEncoder *encoder) {
    const RowValue *input = &encoder->values[ROW_INPUT];
    return input->text ? *after_spaces(input->text) == '{' && row_answers_are_messages(encoder)
                       : input->kind == JSON_OBJECT;
}

RowField row_pair_prompt(const RowEncoder *encoder) {
    const RowValue *values = encoder->values;
    bool has_prompt = !row_value_is_padding(&values[ROW_PROMPT]);
    if (row_answers_are_conversations(encoder))
        return has_prompt && row_holds_messages(&values[ROW_PROMPT]) ? ROW_PROMPT : ROW_CHOSEN;
    if (has_prompt)
        return ROW_PROMPT;
    if (!row_value_is_padding(&values[ROW_MESSAGES]))
        return ROW_MESSAGES;
    if (!row_is_empty(encoder, ROW_INSTRUCTION) || (values[ROW_INSTRUCTION].text && !row_is_empty(encoder, ROW_INPUT)))
        return ROW_INSTRUCTION;
    if (input_holds_request(encoder))
        return ROW_INPUT;
    return values[ROW_PROMPT].text ? ROW_PROMPT : ROW_CHOSEN;
}

// Reads the request's members as if they were the row's own.
static bool encode_request(RowEncoder *encoder, EncodedRow *row, Error *error) {
    JsonView request;
    if (!row_get_json(encoder, ROW_INPUT, JSON_OBJECT, &request, error))
        return false;
    const RowValue *own = encoder->values;
    RowValue values[ROW_FIELD_COUNT];
    memcpy(values, own, sizeof values);
    RowFieldSet replaced = 0;
    for (JsonItems members = json_items(request); json_items_next(&members);) {
        RowValue value = {json_view_kind(members.value), members.value, .name = NULL};
        if (row_value_is_padding(&value))
            continue;
        bool is_messages = json_view_is(members.key, "messages");
        if (is_messages || json_view_is(members.key, "tools")) {
            RowField field = is_messages ? ROW_MESSAGES : ROW_TOOLS;
            if (value.kind != JSON_LIST)
                return fail(error, ERROR_BAD_DATASET, "`input.%s` is %s, and must be a list", ROW_FIELDS[field].name,
                            json_kind_name(value.kind));
            value.name = is_messages ? "input.messages" : "input.tools";
            values[field] = value;
            replaced |= 1U << field;
        } else {
            buffer_printf(&encoder->unrendered, "input.%.*s%c", (int)(members.key.end - members.key.start - 2),
                          members.key.start + 1, '\0');
        }
    }
    if (!(replaced & ROW_HAS(MESSAGES)))
        return fail(error, ERROR_BAD_DATASET, "`%.100s` is an object, and must then have `messages`",
                    own[ROW_INPUT].name);
    encoder->values = values;
    bool encoded = row_encode_chat_pair(encoder, ROW_MESSAGES, row, error);
    encoder->values = own;
    encoder->read &= ~replaced;
    return encoded;
}

bool row_encode_pair(RowEncoder *encoder, EncodedRow *row, Error *error) {
    RowField prompt = row_pair_prompt(encoder);
    row->blank =
        row_is_empty(encoder, prompt) && row_is_empty(encoder, ROW_CHOSEN) && row_is_empty(encoder, ROW_REJECTED);
    if (row->blank)
        return true;
    row->empty_prompt = prompt == ROW_PROMPT && row_is_empty(encoder, prompt);
    if (prompt == ROW_INPUT)
        return encode_request(encoder, row, error);
    bool is_chat = prompt == ROW_MESSAGES || row_answers_are_messages(encoder) ||
                   (prompt == ROW_PROMPT && row_holds_messages(&encoder->values[prompt])) ||
                   (prompt == ROW_INSTRUCTION && row_alpaca_is_chat(encoder));
    return (is_chat ? row_encode_chat_pair : row_encode_text_pair)(encoder, prompt, row, error);
}
