#include "runtime/data/conversation.h"

#include <string.h>

void conversation_clear(Conversation *conversation) {
    buffer_clear(&conversation->turns);
    buffer_clear(&conversation->contents);
}

void conversation_free(Conversation *conversation) {
    buffer_free(&conversation->turns);
    buffer_free(&conversation->contents);
}

void conversation_add(Conversation *conversation, const char *role, const char *content, bool train) {
    buffer_append(&conversation->turns, &(ChatMessage){.role = role, .train = train}, sizeof(ChatMessage));
    buffer_append(&conversation->contents, content, strlen(content) + 1);
}

void conversation_extend(Conversation *conversation, const char *content) {
    if (conversation->contents.failed)
        return;
    conversation->contents.length--;
    buffer_append(&conversation->contents, content, strlen(content) + 1);
}

static const char *standard_role(const char *name) {
    static const char *const ROLES[][2] = {
        {"system", "system"},   {"developer", "system"},  {"user", "user"},
        {"human", "user"},      {"gpt", "assistant"},     {"assistant", "assistant"},
        {"model", "assistant"}, {"chatgpt", "assistant"}, {"bot", "assistant"},
    };
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        if (strcasecmp(name, ROLES[i][0]) == 0)
            return ROLES[i][1];
    return NULL;
}

// Names match in any letter case, as those of a row's own fields do.
static const cJSON *member(const cJSON *message, const char *name, const char *other_name) {
    const cJSON *value = cJSON_GetObjectItem(message, name);
    if (value && !cJSON_IsNull(value))
        return value;
    return other_name ? member(message, other_name, NULL) : NULL;
}

static bool add_content(Conversation *conversation, const cJSON *content, Error *error) {
    if (content && cJSON_IsString(content)) {
        conversation_extend(conversation, content->valuestring);
        return true;
    }
    if (!content || !cJSON_IsArray(content))
        return fail(error, ERROR_BAD_DATASET, "`content` must be a string");
    for (const cJSON *part = content->child; part; part = part->next) {
        const char *text = json_string(part, "text", NULL), *type = json_string(part, "type", "text");
        if (!text || strcmp(type, "text") != 0)
            return fail(error, ERROR_BAD_DATASET, "a part of `content` is not text");
        conversation_extend(conversation, text);
    }
    return true;
}

static bool add_message(Conversation *conversation, const cJSON *message, bool train, Error *error) {
    const char *name = cJSON_IsObject(message) ? cJSON_GetStringValue(member(message, "role", "from")) : NULL;
    if (!name)
        return fail(error, ERROR_BAD_DATASET, "expected an object with `role` and `content`, or `from` and `value`");
    const char *role = standard_role(name);
    if (!role)
        return fail(error, ERROR_BAD_DATASET, "the role \"%.40s\" is not system, user or assistant", name);
    const cJSON *calls = member(message, "tool_calls", "function_call"), *weight = member(message, "weight", NULL);
    if (calls && calls->child)
        return fail(error, ERROR_BAD_DATASET, "tool calls are not implemented; write them into `content`");
    if (weight && !(cJSON_IsNumber(weight) && (weight->valuedouble == 0 || weight->valuedouble == 1)))
        return fail(error, ERROR_BAD_DATASET, "`weight` must be 0 or 1");
    conversation_add(conversation, role, "",
                     train && strcmp(role, "assistant") == 0 && (!weight || weight->valuedouble == 1));
    return add_content(conversation, member(message, "content", "value"), error);
}

bool conversation_add_list(Conversation *conversation, const char *field, const cJSON *list, bool train, Error *error) {
    size_t index = 0;
    for (const cJSON *message = list->child; message; message = message->next, index++)
        if (!add_message(conversation, message, train, error))
            return fail_within(error, ERROR_BAD_DATASET, "%s[%zu]", field, index);
    return true;
}

const ChatMessage *conversation_messages(Conversation *conversation, size_t *count) {
    if (conversation->contents.failed || !buffer_reserve(&conversation->turns, 0))
        return NULL;
    ChatMessage *messages = (ChatMessage *)conversation->turns.data;
    const char *content = conversation->contents.data;
    *count = conversation->turns.length / sizeof *messages;
    for (size_t i = 0; i < *count; content += strlen(content) + 1)
        messages[i++].content = content;
    return messages;
}
