// Conversations as datasets spell them, such as OpenAI's `role` and `content` and ShareGPT's `from` and `value`, put
// into the form that a chat template takes.
#pragma once

#include "runtime/common/base/json_view.h"
#include "runtime/text/template/chat.h"

// One thread's. Start from {0}.
typedef struct {
    const ChatTemplate *chat;
    Buffer turns;    // ChatMessage values
    Buffer contents; // each turn's in order, each with a NUL
    Buffer unread;   // after conversation_encode: names that neither we nor the template read, each with a NUL
} Conversation;

// What a row has beside its messages. Any may be missing.
typedef struct {
    JsonView tools;     // a list
    JsonView variables; // an object: the row's chat_template_kwargs
    const char *system; // opens the conversation, unless that has a system message already
    size_t system_length;
} ChatContext;

// Forgets the last conversation. `chat` must not be NULL, and `context` must last until conversation_encode.
void conversation_start(Conversation *conversation, const ChatTemplate *chat, ChatContext context);
void conversation_free(Conversation *conversation);

// `role` is "user" or "assistant". With `train`, the turn is a target.
void conversation_add(Conversation *conversation, const char *role, const char *text, size_t length, bool train);
// Adds a list of messages, the value of `field`. With `train`, its answers are targets unless they say otherwise.
bool conversation_add_list(Conversation *conversation, const char *field, JsonView list, bool train, Error *error);

// There must be a message. Replaces `tokens`, and `trained`, which gets a byte a token: 1 for a target.
bool conversation_encode(Conversation *conversation, Encoder *encoder, Tokens *tokens, Buffer *trained, Error *error);
