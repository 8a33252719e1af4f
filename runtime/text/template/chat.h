// Chat templates: conversations to the token ids of Transformers' apply_chat_template.
#pragma once

#include "runtime/text/template/chat_message.h"
#include "runtime/text/tokenizer/tokenizer.h"

// Read-only, and shared between threads. It must not outlive its tokenizer.
typedef struct ChatTemplate ChatTemplate;

// With a NULL `name`, recognises the tokenizer's own template. An unknown one is refused with the names on offer.
// A named template also becomes the tokenizer's own, so that tokenizer_save exports it.
ChatTemplate *chat_template_open(Tokenizer *tokenizer, const char *name, Error *error);
void chat_template_free(ChatTemplate *chat);

// Changes whenever encoding could.
Digest chat_template_digest(const ChatTemplate *chat);
// The text that ends an assistant's turn; and its token, or -1 if it takes several.
const char *chat_template_end_of_turn_text(const ChatTemplate *chat);
int32_t chat_template_end_of_turn(const ChatTemplate *chat);
// Writes up to `capacity` ids of the special tokens that the template uses, and returns how many.
size_t chat_template_special_ids(const ChatTemplate *chat, int32_t *ids, size_t capacity);

// Replaces the contents of `tokens`. If `trained` is given, it gets one byte a token: 1 where the token overlaps a
// turn with `train` set. With `generation_prompt`, the start of an assistant's turn follows the messages.
// A conversation that the template does not allow is ERROR_BAD_DATASET.
bool chat_encode(const ChatTemplate *chat, Encoder *encoder, const ChatMessage *messages, size_t count,
                 bool generation_prompt, Tokens *tokens, Buffer *trained, Error *error);
