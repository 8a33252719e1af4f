#include "runtime/data/prompt.h"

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

bool prompt_encode(const PromptEncoder *self, const cJSON *prompt, Tokens *tokens, Buffer *unread, Error *error) {
    const char *text = cJSON_GetStringValue(prompt);
    if (text)
        return encoder_encode(self->encoder, text, strlen(text), ENCODE_SPECIAL, tokens, error);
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
