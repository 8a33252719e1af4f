#include "runtime/data/conversation.h"

#include <string.h>

void conversation_start(Conversation *conversation, const ChatTemplate *chat, ChatContext context) {
    conversation->chat = chat;
    buffer_clear(&conversation->turns);
    buffer_clear(&conversation->contents);
    if (context.system_length)
        conversation_add(conversation, "system", context.system, context.system_length, false);
}

void conversation_free(Conversation *conversation) {
    buffer_free(&conversation->turns);
    buffer_free(&conversation->contents);
}

void conversation_add(Conversation *conversation, const char *role, const char *text, size_t length, bool train) {
    buffer_append(&conversation->turns, &(ChatMessage){.role = role, .train = train}, sizeof(ChatMessage));
    buffer_append(&conversation->contents, text, length);
    buffer_append(&conversation->contents, "", 1);
}

static const char *standard_role(JsonView name) {
    static const char *const ROLES[][2] = {
        {"system", "system"},   {"developer", "system"},  {"user", "user"},
        {"human", "user"},      {"gpt", "assistant"},     {"assistant", "assistant"},
        {"model", "assistant"}, {"chatgpt", "assistant"}, {"bot", "assistant"},
    };
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        if (json_view_is_any_case(name, ROLES[i][0]))
            return ROLES[i][1];
    return NULL;
}

typedef enum { PART_ROLE, PART_CONTENT, PART_CALLS, PART_WEIGHT, PART_COUNT } Part;

// Names match in any letter case, as those of a row's own fields do. A part's second name counts where its first is
// missing or null.
static void find_parts(JsonView message, JsonView parts[PART_COUNT]) {
    static const char *const NAMES[PART_COUNT][2] = {
        {"role", "from"}, {"content", "value"}, {"tool_calls", "function_call"}, {"weight", "weight"}};
    JsonView found[PART_COUNT][2] = {0};
    for (JsonItems items = json_items(message); json_items_next(&items);)
        for (Part part = 0; part < PART_COUNT; part++)
            for (int name = 0; name < 2; name++)
                if (!found[part][name].start && json_view_is_any_case(items.key, NAMES[part][name]))
                    found[part][name] = items.value;
    for (Part part = 0; part < PART_COUNT; part++)
        parts[part] = found[part][json_view_kind(found[part][0]) == JSON_NULL];
}

static void extend_with_string(Conversation *conversation, JsonView string) {
    if (conversation->contents.failed)
        return;
    conversation->contents.length--;
    json_view_append(string, &conversation->contents);
    buffer_append(&conversation->contents, "", 1);
}

static bool add_content(Conversation *conversation, JsonView content, Error *error) {
    if (json_view_kind(content) == JSON_STRING) {
        extend_with_string(conversation, content);
        return true;
    }
    if (json_view_kind(content) != JSON_LIST)
        return fail(error, ERROR_BAD_DATASET, "`content` must be a string");
    for (JsonItems parts = json_items(content); json_items_next(&parts);) {
        JsonView text = json_view_member(parts.value, "text"), type = json_view_member(parts.value, "type");
        if (json_view_kind(text) != JSON_STRING || (json_view_kind(type) == JSON_STRING && !json_view_is(type, "text")))
            return fail(error, ERROR_BAD_DATASET, "a part of `content` is not text");
        extend_with_string(conversation, text);
    }
    return true;
}

static bool refuse_role(JsonView role, Error *error) {
    Buffer name = {0};
    json_view_append(role, &name);
    error_set(error, ERROR_BAD_DATASET, "the role \"%.40s\" is not system, user or assistant", buffer_text(&name));
    buffer_free(&name);
    return false;
}

static bool add_message(Conversation *conversation, JsonView message, bool train, Error *error) {
    JsonView parts[PART_COUNT];
    find_parts(message, parts);
    if (json_view_kind(parts[PART_ROLE]) != JSON_STRING)
        return fail(error, ERROR_BAD_DATASET, "expected an object with `role` and `content`, or `from` and `value`");
    const char *role = standard_role(parts[PART_ROLE]);
    if (!role)
        return refuse_role(parts[PART_ROLE], error);
    if (json_view_first(parts[PART_CALLS]).start)
        return fail(error, ERROR_BAD_DATASET, "tool calls are not implemented; write them into `content`");
    double weight = json_view_kind(parts[PART_WEIGHT]) == JSON_NULL ? 1 : json_view_number(parts[PART_WEIGHT]);
    if (weight != 0 && weight != 1)
        return fail(error, ERROR_BAD_DATASET, "`weight` must be 0 or 1");
    const ChatMessage *first = (const ChatMessage *)conversation->turns.data;
    if (conversation->turns.length == sizeof *first && strcmp(role, "system") == 0 && strcmp(first->role, role) == 0)
        conversation_start(conversation, conversation->chat, (ChatContext){0});
    conversation_add(conversation, role, "", 0, train && strcmp(role, "assistant") == 0 && weight == 1);
    return add_content(conversation, parts[PART_CONTENT], error);
}

bool conversation_add_list(Conversation *conversation, const char *field, JsonView list, bool train, Error *error) {
    size_t index = 0;
    for (JsonItems messages = json_items(list); json_items_next(&messages); index++)
        if (!add_message(conversation, messages.value, train, error))
            return fail_within(error, ERROR_BAD_DATASET, "%s[%zu]", field, index);
    return true;
}

bool conversation_encode(Conversation *conversation, Encoder *encoder, Tokens *tokens, Buffer *trained, Error *error) {
    if (conversation->contents.failed || !buffer_reserve(&conversation->turns, 0))
        return fail_memory(error);
    ChatMessage *messages = (ChatMessage *)conversation->turns.data;
    const char *content = conversation->contents.data;
    size_t count = conversation->turns.length / sizeof *messages;
    for (size_t i = 0; i < count; content += strlen(content) + 1)
        messages[i++].content = content;
    return chat_encode(conversation->chat, encoder, messages, count, false, tokens, trained, error);
}
