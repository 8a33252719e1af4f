// Chat templates: conversations to the token ids of Transformers' apply_chat_template, and their answers to targets.
#pragma once

#include "runtime/text/template/dialect.h"
#include "runtime/text/tokenizer/tokenizer.h"

// Read-only, and shared between threads. It must not outlive its tokenizer.
typedef struct ChatTemplate ChatTemplate;

// `choice` is a template's name, or its text, or NULL for the tokenizer's own. A chosen one becomes the tokenizer's
// own, so that tokenizer_save exports it. `variables` is an object for every rendering, or NULL.
ChatTemplate *chat_template_open(Tokenizer *tokenizer, const char *choice, const cJSON *variables, Error *error);
void chat_template_free(ChatTemplate *chat);

// Changes whenever encoding could.
Digest chat_template_digest(const ChatTemplate *chat);
const TurnEnd *chat_template_turn_end(const ChatTemplate *chat);
// Writes up to `capacity` ids of the special tokens that the template puts around a question and its answer, and
// returns how many.
size_t chat_template_special_ids(const ChatTemplate *chat, int32_t *ids, size_t capacity);

// One thread's memory. A conversation takes chat_run_start and then chat_encode. Their errors are ERROR_BAD_DATASET.
typedef struct ChatRun ChatRun;

ChatRun *chat_run_create(const ChatTemplate *chat, Error *error);
void chat_run_free(ChatRun *run);

// Says how to spell the next conversation. `variables` is its own object of them, or missing.
const ChatDialect *chat_run_start(ChatRun *run, JsonView variables, bool has_tools, Error *error);
// Replaces the contents of `tokens`. If `trained` is given, it gets one byte a token: 1 where the token overlaps a
// target.
bool chat_encode(ChatRun *run, Encoder *encoder, const ChatText *text, Tokens *tokens, Buffer *trained, Error *error);
// Whether it wrote this text for the message at this index. An answer's must lie in its own turn, if it has one.
// It is quickest to ask in the order of the messages.
bool chat_run_has_written(ChatRun *run, size_t message, const char *text, size_t length);
// Whether the template read the value of this member of the text that was last encoded.
bool chat_run_has_read(const ChatRun *run, JsonView value);
