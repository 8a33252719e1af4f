// Preference pairs that are conversations. The chat template renders the prompt with each answer, and alone.
#include "runtime/data/message.h"
#include "runtime/data/row_encoder.h"
#include "runtime/data/sources/scan.h"

typedef struct {
    RowField prompt;
    JsonView answers[2]; // each a list or one message; missing for a string
    size_t shared;       // how many messages at the start of both lists are the prompt's
    Buffer texts[2];     // of messages that are compared
    bool out_of_memory;
} ChatPair;

// What an answer is

// Missing for text that is not JSON.
static JsonView json_of(const RowValue *value) {
    JsonView json = value->json;
    if (value->text &&
        (!strchr("[{", *after_spaces(value->text)) ||
         !json_view(value->text, value->length, (JsonRules){JSON_MAX_DEPTH, .nan_is_null = true}, &json, &(Error){0})))
        return (JsonView){0};
    return json;
}

static bool is_one_answer(JsonView json) {
    Message message;
    return json_view_kind(json) == JSON_OBJECT && message_read(json, &message, &(Error){0}) &&
           message.role == ROLE_ASSISTANT && (message.content.key.start || message.calls.key.start);
}

static bool is_written_as_messages(const RowValue *value) {
    return row_holds_messages(value) || is_one_answer(json_of(value));
}

// An answer may well be text that is JSON, so text counts as messages only if the other answer is no plain text.
bool row_answers_are_messages(const RowEncoder *encoder) {
    const RowValue *chosen = &encoder->values[ROW_CHOSEN], *rejected = &encoder->values[ROW_REJECTED];
    bool first = is_written_as_messages(chosen), second = is_written_as_messages(rejected);
    return (first && (second || !chosen->text || row_value_is_padding(rejected))) ||
           (second && (!rejected->text || row_value_is_padding(chosen)));
}

bool row_answers_are_conversations(const RowEncoder *encoder) {
    const RowValue *chosen = &encoder->values[ROW_CHOSEN];
    Message first;
    return row_value_is_messages(chosen) && row_answers_are_messages(encoder) &&
           message_read(json_view_first(json_of(chosen)), &first, &(Error){0}) &&
           (first.role == ROLE_SYSTEM || first.role == ROLE_USER);
}

static bool get_answers(RowEncoder *encoder, ChatPair *pair, Error *error) {
    bool are_messages = row_answers_are_messages(encoder);
    for (PairPart part = 0; are_messages && part < PAIR_PROMPT; part++) {
        RowField field = row_answer_field(part);
        const RowValue *value = &encoder->values[field];
        bool is_string = value->text && !is_written_as_messages(value) && !row_value_is_padding(value);
        JsonKind kind = json_view_kind(json_of(value)) == JSON_OBJECT ? JSON_OBJECT : JSON_LIST;
        if (!is_string && !row_get_json(encoder, field, kind, &pair->answers[part], error))
            return false;
    }
    return true;
}

// Where the prompt ends

static bool same_bytes(JsonView a, JsonView b) {
    return a.end - a.start == b.end - b.start && (!a.start || memcmp(a.start, b.start, (size_t)(a.end - a.start)) == 0);
}

static const Buffer *text_of(ChatPair *pair, int which, const Message *message) {
    message_text(message, &pair->texts[which]);
    pair->out_of_memory |= pair->texts[which].failed;
    return &pair->texts[which];
}

static bool has_text(ChatPair *pair, const Message *message, const char *text, size_t length) {
    const Buffer *own = text_of(pair, 0, message);
    return own->length == length && memcmp(buffer_text(own), text, length) == 0;
}

// However the two are spaced and escaped, and whatever else they are annotated with.
static bool same_message(ChatPair *pair, JsonView a, JsonView b) {
    if (same_bytes(a, b))
        return true;
    Message first, second;
    if (!message_read(a, &first, &(Error){0}) || !message_read(b, &second, &(Error){0}) || first.role != second.role ||
        !same_bytes(first.calls.value, second.calls.value) ||
        !same_bytes(first.reasoning.value, second.reasoning.value) ||
        (first.role == ROLE_TOOL && !same_bytes(first.content.value, second.content.value)))
        return false;
    const Buffer *text = text_of(pair, 1, &second);
    return has_text(pair, &first, buffer_text(text), text->length);
}

static size_t count_messages(JsonView list) {
    return json_view_kind(list) == JSON_LIST ? json_items_count(json_items(list)) : 0;
}

static size_t count_shared(ChatPair *pair, JsonView a, JsonView b) {
    size_t shared = 0;
    for (JsonItems first = json_items(a), second = json_items(b);
         json_items_next(&first) && json_items_next(&second) && same_message(pair, first.value, second.value);)
        shared++;
    return shared;
}

// A string that is there beside whole conversations is read, if it is one of their prompt's messages.
static void account_for_string_prompt(RowEncoder *encoder, ChatPair *pair) {
    const RowValue *prompt = &encoder->values[ROW_PROMPT];
    JsonItems items = json_items(pair->answers[PAIR_CHOSEN]);
    Message message;
    for (size_t i = 0; prompt->text && i < pair->shared && json_items_next(&items); i++)
        if (message_read(items.value, &message, &(Error){0}) && has_text(pair, &message, prompt->text, prompt->length))
            encoder->read |= ROW_HAS(PROMPT);
}

// As in TRL, each answer keeps at least a message.
static bool find_shared_prompt(RowEncoder *encoder, ChatPair *pair, Error *error) {
    JsonView chosen = pair->answers[PAIR_CHOSEN], rejected = pair->answers[PAIR_REJECTED];
    size_t shared = row_answers_are_conversations(encoder) ? count_shared(pair, chosen, rejected) : 0;
    pair->shared = shared - (shared && (shared == count_messages(chosen) || shared == count_messages(rejected)));
    account_for_string_prompt(encoder, pair);
    return pair->shared || fail(error, ERROR_BAD_DATASET,
                                "the pair has no prompt: `%.100s` and `%.100s` must begin with the same messages and "
                                "go on to their answers, or hold only the answers, beside a `prompt`",
                                encoder->values[ROW_CHOSEN].name, encoder->values[ROW_REJECTED].name);
}

// Whole conversations may have their prompt beside them too, and it must not be there twice.
static bool skip_repeated_prompt(RowEncoder *encoder, ChatPair *pair, Error *error) {
    if (!row_answers_are_conversations(encoder))
        return true;
    JsonView prompt;
    if (!row_get_json(encoder, pair->prompt, JSON_LIST, &prompt, error))
        return false;
    size_t count = count_messages(prompt);
    if (count_shared(pair, prompt, pair->answers[PAIR_CHOSEN]) == count &&
        count_shared(pair, prompt, pair->answers[PAIR_REJECTED]) == count)
        pair->shared = count;
    return true;
}

// Encoding

static bool add_prompt(RowEncoder *encoder, const ChatPair *pair, Error *error) {
    Conversation *conversation = &encoder->conversation;
    const char *name = encoder->values[pair->prompt].name;
    JsonView list;
    switch (pair->prompt) {
    case ROW_CHOSEN:
        return conversation_add_range(conversation, name, pair->answers[PAIR_CHOSEN], 0, pair->shared, true, error);
    case ROW_MESSAGES:
        return row_get_json(encoder, ROW_MESSAGES, JSON_LIST, &list, error) &&
               conversation_add_list(conversation, name, list, true, error);
    case ROW_INSTRUCTION:
        return row_add_alpaca_prompt(encoder, error);
    default:
        return row_add_turns(encoder, pair->prompt, false, error);
    }
}

static bool ends_with_empty_answer(ChatPair *pair, JsonView answer) {
    JsonItems items = json_items(answer);
    while (json_view_kind(answer) == JSON_LIST && json_items_next(&items))
        continue;
    Message last;
    return message_read(items.value.start ? items.value : answer, &last, &(Error){0}) && !last.calls.key.start &&
           !last.reasoning.key.start && has_text(pair, &last, "", 0);
}

static bool add_answer(RowEncoder *encoder, ChatPair *pair, PairPart part, EncodedRow *row, Error *error) {
    RowField field = row_answer_field(part);
    JsonView messages = pair->answers[part];
    if (messages.start) {
        row->empty_answer |= ends_with_empty_answer(pair, messages);
        return conversation_add_range(&encoder->conversation, encoder->values[field].name, messages, pair->shared,
                                      SIZE_MAX, true, error);
    }
    const RowValue *text = row_get_string(encoder, field, true, error);
    row->empty_answer |= row_is_empty(encoder, field);
    return text && conversation_add(&encoder->conversation, true, text->text, text->length, error);
}

static bool encode_sequence(RowEncoder *encoder, ChatPair *pair, PairPart part, EncodedRow *row, Error *error) {
    return row_start_conversation(encoder, error) && add_prompt(encoder, pair, error) &&
           (part == PAIR_PROMPT
                ? conversation_encode_prompt(&encoder->conversation, encoder->encoder, &encoder->tokens, error)
                : add_answer(encoder, pair, part, row, error) && row_encode_conversation(encoder, NULL, row, error)) &&
           row_keep_sequence(encoder, part, false, row, error);
}

bool row_encode_chat_pair(RowEncoder *encoder, RowField prompt, EncodedRow *row, Error *error) {
    ChatPair pair = {.prompt = prompt};
    bool encoded = get_answers(encoder, &pair, error) &&
                   (prompt == ROW_CHOSEN ? find_shared_prompt : skip_repeated_prompt)(encoder, &pair, error);
    for (PairPart part = 0; encoded && part < PAIR_PARTS; part++)
        encoded = encode_sequence(encoder, &pair, part, row, error);
    buffer_free(&pair.texts[0]);
    buffer_free(&pair.texts[1]);
    return pair.out_of_memory ? fail_memory(error) : encoded && row_join_sequences(encoder, row, error);
}
