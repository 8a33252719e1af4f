// Conversations as datasets spell them, such as OpenAI's `role` and `content` and ShareGPT's `from` and `value`, put
// through a chat template. What the template would lose is refused, or named in `transcript.unread`.
#pragma once

#include "runtime/data/transcript.h"

// What a row has beside its messages. Any may be missing.
typedef struct {
    JsonView tools;     // a list
    JsonView variables; // an object: the row's chat_template_kwargs
    const char *system; // opens the conversation, unless that has a system message already
    size_t system_length;
} ChatContext;

// Of the messages so far.
typedef struct {
    bool opens_with_system, ends_with_question, has_flags;
    bool last_answer_calls; // has `tool_calls`
    bool has_split_answer;  // two answers in a row
} ConversationTraits;

// One thread's, for one template. Start from {0}.
typedef struct {
    ChatRun *run;
    ChatContext context;
    Transcript transcript;
    ConversationTraits traits;
    Buffer turns; // ChatTurn values
    Buffer witnesses;
    Buffer spelled; // the JSON of a message that came as plain text
} Conversation;

// Forgets the last conversation. `context` must last until this one is encoded.
bool conversation_start(Conversation *conversation, const ChatTemplate *chat, ChatContext context, Error *error);
void conversation_free(Conversation *conversation);

// Adds a user's question, or an answer that is a target.
bool conversation_add(Conversation *conversation, bool is_answer, const char *text, size_t length, Error *error);
// Adds a list of messages, the value of `field`, which must last as `context` does. With `train`, its answers are
// targets unless they say otherwise. One message may stand for a list, as in ShareGPT's preference data.
bool conversation_add_list(Conversation *conversation, const char *field, JsonView list, bool train, Error *error);
// The same for the items of a list from `from` up to `to`.
bool conversation_add_range(Conversation *conversation, const char *field, JsonView list, size_t from, size_t to,
                            bool train, Error *error);

// There must be a message. Replaces `tokens`, and `trained`, which gets a byte a token: 1 for a target. It is NULL
// where every token is one.
bool conversation_encode(Conversation *conversation, Encoder *encoder, Tokens *tokens, Buffer *trained, Error *error);
// The same, followed by the generation prompt.
bool conversation_encode_prompt(Conversation *conversation, Encoder *encoder, Tokens *tokens, Error *error);
