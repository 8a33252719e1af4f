// Rows that are conversations, which the chat template turns into tokens.
#include "runtime/data/message.h"
#include "runtime/data/row_encoder.h"

static bool get_context(RowEncoder *encoder, RowField field, JsonKind kind, JsonView *json, Error *error) {
    return row_value_is_padding(&encoder->values[field]) || row_get_json(encoder, field, kind, json, error);
}

bool row_start_conversation(RowEncoder *encoder, Error *error) {
    const DatasetRequest *request = encoder->request;
    const RowValue *system = row_get_string(encoder, ROW_SYSTEM, false, error);
    if (!system)
        return false;
    ChatContext context = {.system = system->text, .system_length = system->length};
    if (!get_context(encoder, ROW_TOOLS, JSON_LIST, &context.tools, error) ||
        !get_context(encoder, ROW_CHAT_TEMPLATE_KWARGS, JSON_OBJECT, &context.variables, error) ||
        !row_start_tokens(encoder, error))
        return false;
    return request->chat ? conversation_start(&encoder->conversation, request->chat, context, error)
                         : row_needs("a chat template", request->no_chat, error);
}

bool row_encode_conversation(RowEncoder *encoder, Buffer *trained, EncodedRow *row, Error *error) {
    Conversation *conversation = &encoder->conversation;
    Transcript *transcript = &conversation->transcript;
    if (!trained && conversation->traits.has_flags)
        transcript_note_unread(transcript, encoder->request->task == TASK_DPO
                                               ? "the flags of messages, as a pair's answers count whole"
                                               : "the flags of messages, as assistant_only_loss is false");
    if (!conversation_encode(conversation, encoder->encoder, &encoder->tokens, trained, error))
        return false;
    row->chat = true;
    row->split_answer |= conversation->traits.has_split_answer;
    row->null_arguments |= transcript->has_null_arguments;
    buffer_append(&encoder->unrendered, transcript->unread.data, transcript->unread.length);
    return !encoder->unrendered.failed || fail_memory(error);
}

// Where every token is a target the answers are not looked for, so any cut is taken to be in one.
static bool finish_conversation(RowEncoder *encoder, bool answers_only, EncodedRow *row, Error *error) {
    Buffer *trained = answers_only ? &encoder->trained : NULL;
    if (!row_encode_conversation(encoder, trained, row, error) || !row_take_tokens(encoder, false, row, error))
        return false;
    row->answer_end = encoder->tokens.count;
    return !trained || row_label_answers(encoder, row, error);
}

static bool add_list(RowEncoder *encoder, RowField field, JsonView list, bool train, Error *error) {
    return conversation_add_list(&encoder->conversation, encoder->values[field].name, list, train, error);
}

static bool add_string(RowEncoder *encoder, RowField field, bool is_answer, Error *error) {
    const RowValue *value = row_get_string(encoder, field, true, error);
    return value && conversation_add(&encoder->conversation, is_answer, value->text, value->length, error);
}

bool row_encode_messages(RowEncoder *encoder, EncodedRow *row, Error *error) {
    JsonView list;
    if (!row_get_json(encoder, ROW_MESSAGES, JSON_LIST, &list, error))
        return false;
    row->blank = !json_view_first(list).start;
    return row->blank ||
           (row_start_conversation(encoder, error) && add_list(encoder, ROW_MESSAGES, list, true, error) &&
            finish_conversation(encoder, encoder->request->assistant_only_loss, row, error));
}

// Prompts

// A plain prompt may well ask for a conversation in JSON, so beside one only an assistant's message counts.
static bool is_answer_in_json(const RowValue *value) {
    JsonView list;
    if (!row_value_is_messages(value) ||
        !json_view(value->text, value->length, (JsonRules){.max_depth = JSON_MAX_DEPTH}, &list, &(Error){0}))
        return false;
    Message first;
    return message_read(json_view_first(list), &first, &(Error){0}) && first.role == ROLE_ASSISTANT;
}

bool row_prompt_is_chat(const RowEncoder *encoder) {
    const RowValue *completion = &encoder->values[ROW_COMPLETION];
    return row_holds_messages(&encoder->values[ROW_PROMPT]) ||
           (completion->text ? is_answer_in_json : row_holds_messages)(completion);
}

bool row_add_turns(RowEncoder *encoder, RowField field, bool is_answer, Error *error) {
    const RowValue *value = &encoder->values[field];
    if (!row_holds_messages(value))
        return add_string(encoder, field, is_answer, error);
    JsonView list;
    return row_get_json(encoder, field, is_answer && value->kind == JSON_OBJECT ? JSON_OBJECT : JSON_LIST, &list,
                        error) &&
           add_list(encoder, field, list, is_answer, error);
}

bool row_encode_chat_prompt(RowEncoder *encoder, EncodedRow *row, Error *error) {
    return row_start_conversation(encoder, error) && row_add_turns(encoder, ROW_PROMPT, false, error) &&
           row_add_turns(encoder, ROW_COMPLETION, true, error) &&
           finish_conversation(encoder, encoder->request->completion_only_loss, row, error);
}

// Alpaca rows

// Adds `text` as a turn, and empties it.
static bool add_text(RowEncoder *encoder, bool is_answer, Error *error) {
    Buffer *text = &encoder->text;
    bool added = text->failed
                     ? fail_memory(error)
                     : conversation_add(&encoder->conversation, is_answer, buffer_text(text), text->length, error);
    buffer_clear(text);
    return added;
}

static bool add_pair(RowEncoder *encoder, JsonView pair, Error *error) {
    JsonItems items = json_items(pair);
    int count = 0;
    for (; json_items_next(&items) && json_view_kind(items.value) == JSON_STRING && count < 2; count++) {
        json_view_append(items.value, &encoder->text);
        if (!add_text(encoder, count == 1, error))
            return false;
        if (count == 1 && items.at == items.end && json_view_kind(pair) == JSON_LIST)
            return true;
    }
    return fail(error, ERROR_BAD_DATASET, "expected a list of two strings, a question and its answer");
}

// Earlier answers are targets too, as in LLaMA-Factory, whose field this is.
static bool add_history(RowEncoder *encoder, Error *error) {
    JsonView history = {0};
    if (!get_context(encoder, ROW_HISTORY, JSON_LIST, &history, error))
        return false;
    if (message_role(json_view_first(history)).start)
        return add_list(encoder, ROW_HISTORY, history, true, error);
    size_t index = 0;
    for (JsonItems pairs = json_items(history); json_items_next(&pairs); index++)
        if (!add_pair(encoder, pairs.value, error))
            return fail_within(error, ERROR_BAD_DATASET, "%.100s[%zu]", encoder->values[ROW_HISTORY].name, index);
    return true;
}

static bool add_question(RowEncoder *encoder, Error *error) {
    const RowValue *instruction = row_get_string(encoder, ROW_INSTRUCTION, true, error);
    const RowValue *input = instruction ? row_get_string(encoder, ROW_INPUT, false, error) : NULL;
    if (!input)
        return false;
    buffer_append(&encoder->text, instruction->text, instruction->length);
    buffer_append_text(&encoder->text, instruction->length && input->length ? "\n\n" : "");
    buffer_append(&encoder->text, input->text, input->length);
    return add_text(encoder, false, error);
}

bool row_alpaca_is_chat(const RowEncoder *encoder) {
    return encoder->request->chat || !row_value_is_padding(&encoder->values[ROW_HISTORY]);
}

bool row_add_alpaca_prompt(RowEncoder *encoder, Error *error) {
    return add_history(encoder, error) && add_question(encoder, error);
}

bool row_encode_chat_alpaca(RowEncoder *encoder, EncodedRow *row, Error *error) {
    return row_start_conversation(encoder, error) && row_add_alpaca_prompt(encoder, error) &&
           add_string(encoder, ROW_OUTPUT, true, error) &&
           finish_conversation(encoder, encoder->request->completion_only_loss, row, error);
}
