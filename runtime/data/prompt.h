// What a user asks a model to continue, as tokens.
#pragma once

#include "runtime/text/template/chat.h"

#define PROMPT_UNREAD "the chat template does not read "

typedef struct {
    Encoder *encoder;
    const ChatTemplate *chat; // NULL if there is none,
    const Error *no_chat;     // and then why
    int context, vocabulary;
} PromptEncoder;

// `prompt` is a text, a list of token ids or of messages, or an object with `messages` and any `tools` and
// `chat_template_kwargs`. It must leave room for a token more. `tokens` starts empty, and `unread` gets the names of
// what the template passed over, each with a NUL.
bool prompt_encode(const PromptEncoder *self, const cJSON *prompt, Tokens *tokens, Buffer *unread, Error *error);

// A list of token ids, which may be NULL. Free them.
bool token_ids_read(const cJSON *list, int32_t **ids, int *count, Error *error);
