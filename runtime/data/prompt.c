#include "runtime/data/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/data/conversation.h"

static bool encode_messages(const PromptEncoder *self, JsonView prompt, Tokens *tokens, Buffer *unread, Error *error) {
    JsonView messages = json_view_kind(prompt) == JSON_LIST ? prompt : json_view_member(prompt, "messages");
    ChatContext context = {.tools = json_view_member(prompt, "tools"),
                           .variables = json_view_member(prompt, "chat_template_kwargs")};
    Conversation conversation = {0};
    bool encoded = conversation_start(&conversation, self->chat, context, error) &&
                   conversation_add_list(&conversation, "messages", messages, false, error) &&
                   conversation_encode_prompt(&conversation, self->encoder, tokens, error);
    const Buffer *names = &conversation.transcript.unread;
    if (encoded)
        buffer_append(unread, buffer_text(names), names->length);
    conversation_free(&conversation);
    return encoded;
}

bool token_ids_read(const cJSON *list, int32_t **ids, int *count, Error *error) {
    const cJSON *id;
    if (!(*ids = calloc((size_t)cJSON_GetArraySize(list) + 1, sizeof **ids)))
        return fail_memory(error);
    *count = 0;
    cJSON_ArrayForEach(id, list) {
        (*ids)[(*count)++] = id->valueint;
    }
    return true;
}

static bool copy_ids(const cJSON *list, Tokens *tokens, Error *error) {
    int count = 0;
    bool read = token_ids_read(list, &tokens->ids, &count, error);
    tokens->count = (size_t)count;
    return read;
}

static bool encode(const PromptEncoder *self, const cJSON *prompt, Tokens *tokens, Buffer *unread, Error *error) {
    const char *text = cJSON_GetStringValue(prompt);
    if (text)
        return encoder_encode(self->encoder, text, strlen(text), ENCODE_SPECIAL, tokens, error);
    if (cJSON_IsArray(prompt) && (!prompt->child || cJSON_IsNumber(prompt->child)))
        return copy_ids(prompt, tokens, error);
    if (!self->chat) {
        *error = *self->no_chat;
        return false;
    }
    Buffer json = {0};
    json_print(&json, prompt);
    bool encoded = json.failed ? fail_memory(error) : encode_messages(self, json_view_of(&json), tokens, unread, error);
    buffer_free(&json);
    return encoded;
}

static bool check_fits(const PromptEncoder *self, const Tokens *tokens, Error *error) {
    if (!tokens->count || tokens->count >= (size_t)self->context)
        return fail(error, ERROR_INVALID_SPEC, "it has %zu tokens, and the model can continue 1 to %d", tokens->count,
                    self->context - 1);
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] < 0 || tokens->ids[i] >= self->vocabulary)
            return fail(error, ERROR_INVALID_SPEC, "it has the token %d, and the model's vocabulary is %d",
                        tokens->ids[i], self->vocabulary);
    return true;
}

bool prompt_encode(const PromptEncoder *self, const cJSON *prompt, Tokens *tokens, Buffer *unread, Error *error) {
    return encode(self, prompt, tokens, unread, error) && check_fits(self, tokens, error);
}
