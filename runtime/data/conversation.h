// Conversations as datasets spell them: OpenAI's `role` and `content`, and ShareGPT's `from` and `value`.
#pragma once

#include "runtime/common/base/json_view.h"
#include "runtime/text/template/chat.h"

// Start from {0}.
typedef struct {
    Buffer turns;    // ChatMessage values
    Buffer contents; // each turn's in order, each with a NUL
} Conversation;

void conversation_clear(Conversation *conversation);
void conversation_free(Conversation *conversation);

// `role` must outlive the conversation.
void conversation_add(Conversation *conversation, const char *role, const char *content, bool train);
// Continues the last turn.
void conversation_extend(Conversation *conversation, const char *content);
// Adds a list of messages, the value of `field`. With `train`, its assistants' turns are targets unless their weight is
// 0.
bool conversation_add_list(Conversation *conversation, const char *field, JsonView list, bool train, Error *error);

// Valid until the conversation changes. NULL if memory ran out.
const ChatMessage *conversation_messages(Conversation *conversation, size_t *count);
