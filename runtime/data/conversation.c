#include "runtime/data/conversation.h"

#include <string.h>

#include "runtime/data/message.h"
#include "runtime/data/tool_calls.h"
#include "runtime/text/template/witnesses.h"

bool conversation_start(Conversation *conversation, const ChatTemplate *chat, ChatContext context, Error *error) {
    if (!conversation->run && !(conversation->run = chat_run_create(chat, error)))
        return false;
    bool has_tools = json_view_first(context.tools).start;
    const ChatDialect *dialect = chat_run_start(conversation->run, context.variables, has_tools, error);
    if (!dialect)
        return false;
    Transcript *transcript = &conversation->transcript;
    conversation->context = context;
    conversation->traits = (ConversationTraits){0};
    buffer_clear(&conversation->turns);
    buffer_clear(&conversation->witnesses);
    transcript_start(transcript, dialect);
    const Buffer *unused = &dialect->unused_variables;
    for (size_t at = 0; at < unused->length; at += strlen(unused->data + at) + 1)
        buffer_printf(&transcript->unread, "chat_template_kwargs.%.100s%c", unused->data + at, '\0');
    if (has_tools && dialect->drops_tools)
        transcript_note_unread(transcript, "tools");
    transcript_write(transcript, has_tools ? "{\"tools\":" : "{");
    if (has_tools && !write_tools(transcript, context.tools, error))
        return fail_within(error, ERROR_BAD_DATASET, "`tools`");
    transcript_write(transcript, has_tools ? ",\"messages\":[" : "\"messages\":[");
    return true;
}

void conversation_free(Conversation *conversation) {
    chat_run_free(conversation->run);
    transcript_free(&conversation->transcript);
    buffer_free(&conversation->turns);
    buffer_free(&conversation->witnesses);
    buffer_free(&conversation->spelled);
    *conversation = (Conversation){0};
}

// What a template would lose

static bool refuse_loss(const char *what, const char *instead, Error *error) {
    return fail(error, ERROR_BAD_DATASET, "the chat template has no place for %s, and would drop it. %s", what,
                instead);
}

static bool check_has_place(const Conversation *conversation, const Message *message, Error *error) {
    static const char USE_ANOTHER[] = "Use a model whose own template takes tools, or give chat_template as Jinja text";
    const ChatDialect *dialect = conversation->transcript.dialect;
    if (message->calls.key.start && dialect->drops_calls)
        return refuse_loss("a tool call", USE_ANOTHER, error);
    if (message->role == ROLE_TOOL && dialect->drops_results[true])
        return refuse_loss("a tool's message", USE_ANOTHER, error);
    if (message->role == ROLE_TOOL && dialect->drops_results[conversation->traits.last_answer_calls])
        return refuse_loss("a tool's message that follows no `tool_calls`", "Give the answer before it its calls there",
                           error);
    if (message->role == ROLE_SYSTEM && conversation->turns.length && dialect->drops_later_system)
        return refuse_loss("a system message after the first", "Put its text in the next question", error);
    return true;
}

static size_t count_messages(const Conversation *conversation) {
    return conversation->turns.length / sizeof(ChatTurn);
}

// Templates cut an answer at its think blocks, so each piece has a witness of its own. A block may lack its opening.
static void witness_answer(Conversation *conversation, const char *text, size_t length) {
    static const char OPEN[] = "<think>", CLOSE[] = "</think>", ANSWERS[] = "the text of some answers";
    Buffer *witnesses = &conversation->witnesses;
    size_t index = count_messages(conversation);
    const char *end = text + length;
    for (const char *close; (close = memmem(text, (size_t)(end - text), CLOSE, strlen(CLOSE)));
         text = close + strlen(CLOSE)) {
        const char *open = memmem(text, (size_t)(close - text), OPEN, strlen(OPEN));
        if (open) {
            witnesses_add(witnesses, index, ANSWERS, text, (size_t)(open - text));
            text = open + strlen(OPEN);
        }
        witnesses_add(witnesses, index, "some <think> blocks", text, (size_t)(close - text));
    }
    witnesses_add(witnesses, index, ANSWERS, text, (size_t)(end - text));
}

static void witness_message(Conversation *conversation, const Message *message) {
    static const char *const NAMES[] = {[ROLE_SYSTEM] = "some system messages",
                                        [ROLE_USER] = "the text of some questions",
                                        [ROLE_TOOL] = "some tools' results"};
    Buffer *text = &conversation->transcript.scratch;
    size_t index = count_messages(conversation);
    if (message->reasoning.key.start && message->role == ROLE_ASSISTANT &&
        conversation->transcript.dialect->reasoning_key) {
        buffer_clear(text);
        json_view_append(message->reasoning.value, text);
        conversation->witnesses.failed |= text->failed;
        witnesses_add(&conversation->witnesses, index, "the reasoning of some answers", buffer_text(text),
                      text->length);
    }
    message_text(message, text);
    conversation->witnesses.failed |= text->failed;
    if (message->role == ROLE_ASSISTANT)
        witness_answer(conversation, buffer_text(text), text->length);
    else
        witnesses_add(&conversation->witnesses, index, NAMES[message->role], buffer_text(text), text->length);
}

static void note_message(Conversation *conversation, const Message *message, bool is_target) {
    ConversationTraits *traits = &conversation->traits;
    size_t count = count_messages(conversation);
    traits->opens_with_system |= message->role == ROLE_SYSTEM && !count;
    traits->ends_with_question = message->role == ROLE_USER;
    traits->has_flags |= message->is_excluded;
    if (message->role == ROLE_ASSISTANT) {
        traits->last_answer_calls = message->calls.key.start;
        traits->has_split_answer |= count && ((const ChatTurn *)conversation->turns.data)[count - 1].is_answer;
    }
    if (message->flag.start && !message->is_excluded && !is_target)
        transcript_note_unread(&conversation->transcript, "the flags that would train on what is no answer");
    witness_message(conversation, message);
}

// Adding messages

static bool add_message(Conversation *conversation, const Message *message, bool train, Error *error) {
    Transcript *transcript = &conversation->transcript;
    bool is_answer = message->role == ROLE_ASSISTANT;
    transcript_write(transcript, conversation->turns.length ? "," : "");
    ChatTurn turn = {transcript->json.length, is_answer, is_answer && train && !message->is_excluded,
                     message->role == ROLE_TOOL};
    if (!check_has_place(conversation, message, error) || !message_write(message, transcript, error))
        return false;
    note_message(conversation, message, turn.is_target);
    buffer_append(&conversation->turns, &turn, sizeof turn);
    return true;
}

static bool add_text(Conversation *conversation, const char *role, const char *text, size_t length, Error *error) {
    Buffer *json = &conversation->spelled;
    buffer_clear(json);
    buffer_printf(json, "{\"role\":\"%s\",\"content\":", role);
    json_print_string(json, text, length);
    buffer_append_text(json, "}");
    Message message;
    return (!json->failed || fail_memory(error)) && message_read(json_view_of(json), &message, error) &&
           add_message(conversation, &message, true, error);
}

// `first` is the message that comes next, if it could be a system message.
static bool add_system_of_row(Conversation *conversation, const Message *first, Error *error) {
    const ChatContext *context = &conversation->context;
    if (conversation->turns.length || !context->system_length)
        return true;
    if (!first || first->role != ROLE_SYSTEM)
        return add_text(conversation, "system", context->system, context->system_length, error);
    Buffer *text = &conversation->transcript.scratch;
    message_text(first, text);
    if (text->length != context->system_length || memcmp(text->data, context->system, text->length) != 0)
        transcript_note_unread(&conversation->transcript, "system beside a system message");
    return true;
}

bool conversation_add(Conversation *conversation, bool is_answer, const char *text, size_t length, Error *error) {
    return add_system_of_row(conversation, NULL, error) &&
           add_text(conversation, is_answer ? "assistant" : "user", text, length, error);
}

static bool add_object(Conversation *conversation, JsonView object, bool train, Error *error) {
    Message message;
    return message_read(object, &message, error) && add_system_of_row(conversation, &message, error) &&
           add_message(conversation, &message, train, error);
}

bool conversation_add_range(Conversation *conversation, const char *field, JsonView list, size_t from, size_t to,
                            bool train, Error *error) {
    conversation->transcript.field = field;
    if (json_view_kind(list) == JSON_OBJECT)
        return add_object(conversation, list, train, error) || fail_within(error, ERROR_BAD_DATASET, "%s", field);
    size_t index = 0;
    for (JsonItems items = json_items(list); index < to && json_items_next(&items); index++)
        if (index >= from && !add_object(conversation, items.value, train, error))
            return fail_within(error, ERROR_BAD_DATASET, "%s[%zu]", field, index);
    return true;
}

bool conversation_add_list(Conversation *conversation, const char *field, JsonView list, bool train, Error *error) {
    return conversation_add_range(conversation, field, list, 0, SIZE_MAX, train, error);
}

// Encoding

static bool encode(Conversation *conversation, bool with_prompt, Encoder *encoder, Tokens *tokens, Buffer *trained,
                   Error *error) {
    Transcript *transcript = &conversation->transcript;
    const ConversationTraits *traits = &conversation->traits;
    if (traits->opens_with_system && transcript->dialect->drops_system[traits->ends_with_question])
        return refuse_loss("the system message", "Put its text in the first question", error);
    transcript_write(transcript,
                     with_prompt ? "],\"add_generation_prompt\":true}" : "],\"add_generation_prompt\":false}");
    if (transcript->json.failed || conversation->turns.failed || conversation->witnesses.failed)
        return fail_memory(error);
    ChatText text = {.json = json_view_of(&transcript->json),
                     .turns = (const ChatTurn *)conversation->turns.data,
                     .count = count_messages(conversation)};
    if (!chat_encode(conversation->run, encoder, &text, tokens, trained, error))
        return false;
    witnesses_name_missing(&conversation->witnesses, conversation->run, &transcript->unread);
    return transcript_settle(transcript, conversation->run, error);
}

bool conversation_encode(Conversation *conversation, Encoder *encoder, Tokens *tokens, Buffer *trained, Error *error) {
    return encode(conversation, false, encoder, tokens, trained, error);
}

bool conversation_encode_prompt(Conversation *conversation, Encoder *encoder, Tokens *tokens, Error *error) {
    return encode(conversation, true, encoder, tokens, NULL, error);
}
