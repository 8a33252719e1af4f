// The input is a tokenizer's Jinja template.
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/data/conversation.h"
#include "tests/fuzz/fuzz.h"

static const char ROW[] =
    "{\"tools\": [{\"name\": \"f\", \"parameters\": {\"x\": [1.5, null]}}], \"messages\": [{\"role\": \"user\", "
    "\"content\": \"é q\\n\"}, {\"role\": \"assistant\", \"thinking\": \"t\", \"tool_calls\": [{\"name\": \"f\", "
    "\"arguments\": {\"x\": 1}}]}, {\"role\": \"tool\", \"content\": \"r\"}, {\"role\": \"assistant\", \"content\": "
    "\"\"}]}";

static void encode(const ChatTemplate *chat, Encoder *encoder) {
    JsonView row = {ROW, ROW + strlen(ROW)};
    Conversation conversation = {0};
    Tokens tokens = {0};
    Buffer trained = {0};
    Error error;
    bool encoded =
        conversation_start(&conversation, chat, (ChatContext){.tools = json_view_member(row, "tools")}, &error) &&
        conversation_add_list(&conversation, "messages", json_view_member(row, "messages"), true, &error) &&
        conversation_encode(&conversation, encoder, &tokens, &trained, &error);
    if (encoded ? trained.length != tokens.count : error.code != ERROR_BAD_DATASET)
        abort();
    buffer_free(&trained);
    tokens_free(&tokens);
    conversation_free(&conversation);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Tokenizer *tokenizer;
    static Encoder *encoder;
    Error error;
    if (!tokenizer && !((tokenizer = tokenizer_bytes(&error)) && (encoder = encoder_create(tokenizer, &error))))
        abort();
    Buffer source = {0};
    buffer_append(&source, data, utf8_valid_prefix((const char *)data, size));
    ChatTemplate *chat = chat_template_open(tokenizer, buffer_text(&source), NULL, &error);
    if (chat)
        encode(chat, encoder);
    else if (error.code != ERROR_INVALID_SPEC)
        abort();
    chat_template_free(chat);
    buffer_free(&source);
    return 0;
}
