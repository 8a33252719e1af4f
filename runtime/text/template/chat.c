#include "runtime/text/template/chat.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/text/template/chat_format.h"
#include "runtime/text/tokenizer/internal.h"

struct ChatTemplate {
    const Tokenizer *tokenizer;
    ChatFormat format;
    Buffer default_system, bos, eos;
    Buffer jinja;  // the format, spelled out
    Buffer sample; // a conversation that shows all of its markup
};

static ChatTokens tokens_of(const ChatTemplate *chat) {
    return (ChatTokens){buffer_text(&chat->bos), buffer_text(&chat->eos)};
}

// The template, or of a list of named ones, the default.
static const char *own_template(const Tokenizer *tokenizer) {
    const cJSON *templates = json_get(tokenizer->config, "chat_template"), *entry;
    cJSON_ArrayForEach(entry, templates) {
        if (strcmp(json_string(entry, "name", ""), "default") == 0)
            return json_string(entry, "template", NULL);
    }
    return json_string(tokenizer->config, "chat_template", NULL);
}

// Completes the error with the names on offer.
static bool offer_names(Error *error) {
    if (error->code == ERROR_OUT_OF_MEMORY)
        return false;
    Buffer names = {0};
    for (const ChatFormat *format = chat_formats; format->name; format++)
        buffer_printf(&names, "%s%s", names.length ? ", " : "", format->name);
    Error cause = *error;
    error_set_field(error, cause.code, "chat_template", "%.600s; set chat_template to one of %s", cause.message,
                    buffer_text(&names));
    buffer_free(&names);
    return false;
}

static bool choose_format(ChatTemplate *chat, const char *name, Error *error) {
    if (name) {
        const ChatFormat *format = chat_formats;
        while (format->name && strcmp(format->name, name) != 0)
            format++;
        chat->format = *format;
        return format->name || fail(error, ERROR_INVALID_SPEC, "the chat template \"%.100s\" is unknown", name);
    }
    const char *source = own_template(chat->tokenizer);
    if (!source)
        return fail(error, ERROR_BAD_MODEL, "the tokenizer has no chat template");
    return chat_format_recognise(source, tokens_of(chat), &chat->format, &chat->default_system, error) ||
           fail_within(error, ERROR_BAD_MODEL, "the tokenizer's chat template is not recognised");
}

static bool ends_turns_with_eos(const ChatTemplate *chat) {
    return strcmp(chat->format.end_of_turn, "{eos}") == 0;
}

static bool set_up(ChatTemplate *chat, Tokenizer *tokenizer, const char *name, Error *error) {
    buffer_append_text(&chat->bos, json_string(tokenizer->config, "bos_token", ""));
    buffer_append_text(&chat->eos, json_string(tokenizer->config, "eos_token", ""));
    if (chat->bos.failed || chat->eos.failed)
        return fail_memory(error);
    if (!choose_format(chat, name, error))
        return offer_names(error);
    if (ends_turns_with_eos(chat) && chat->eos.length == 0)
        return fail_field(error, ERROR_BAD_MODEL, "chat_template",
                          "the chat template ends turns with the EOS token, and the tokenizer has none; "
                          "set special_tokens.eos_token");

    static const ChatMessage sample[] = {{"user", "", false}, {"assistant", "", false}};
    Buffer unused = {0};
    chat_format_render(&chat->format, tokens_of(chat), (ChatConversation){sample, COUNT_OF(sample), false},
                       &chat->sample, &unused);
    chat_format_jinja(&chat->format, &chat->jinja);
    if (chat->sample.failed || chat->jinja.failed ||
        (name && !json_set(tokenizer->config, "chat_template", cJSON_CreateString(chat->jinja.data))))
        return fail_memory(error);
    return true;
}

ChatTemplate *chat_template_open(Tokenizer *tokenizer, const char *name, Error *error) {
    ChatTemplate *chat = calloc(1, sizeof *chat);
    if (!chat) {
        fail_memory(error);
        return NULL;
    }
    chat->tokenizer = tokenizer;
    if (set_up(chat, tokenizer, name, error))
        return chat;
    chat_template_free(chat);
    return NULL;
}

void chat_template_free(ChatTemplate *chat) {
    if (!chat)
        return;
    buffer_free(&chat->default_system);
    buffer_free(&chat->bos);
    buffer_free(&chat->eos);
    buffer_free(&chat->jinja);
    buffer_free(&chat->sample);
    free(chat);
}

Digest chat_template_digest(const ChatTemplate *chat) {
    Hasher hasher;
    hasher_start(&hasher);
    int numbers[] = {1, chat->format.allowed}; // raise the first with any change to the code that changes masks
    hasher_add(&hasher, numbers, sizeof numbers);
    hasher_add(&hasher, chat->jinja.data, chat->jinja.length);
    hasher_add(&hasher, chat->sample.data, chat->sample.length);
    return hasher_digest(&hasher);
}

const char *chat_template_end_of_turn_text(const ChatTemplate *chat) {
    return ends_turns_with_eos(chat) ? buffer_text(&chat->eos) : chat->format.end_of_turn;
}

int32_t chat_template_end_of_turn(const ChatTemplate *chat) {
    const AddedToken *token = tokenizer_find_added(chat->tokenizer, chat_template_end_of_turn_text(chat));
    return token ? token->id : -1;
}

size_t chat_template_special_ids(const ChatTemplate *chat, int32_t *ids, size_t capacity) {
    const Tokenizer *tokenizer = chat->tokenizer;
    size_t count = 0;
    for (int32_t i = 0; i < tokenizer->added_texts.size && count < capacity; i++) {
        TokenText text = vocabulary_text(&tokenizer->added_texts, i);
        if (memmem(chat->sample.data, chat->sample.length, text.bytes, text.length))
            ids[count++] = added_tokens(tokenizer)[i].id;
    }
    return count;
}

// A token of no width, as a prepended space is, belongs to the text that follows it.
static void mark_tokens(const Tokens *tokens, const Buffer *ranges, Buffer *trained) {
    const TextRange *range = (const void *)ranges->data;
    size_t next = 0, count = ranges->length / sizeof *range;
    buffer_clear(trained);
    for (size_t i = 0; i < tokens->count; i++) {
        size_t start = i ? tokens->ends[i - 1] : 0, end = tokens->ends[i] > start ? tokens->ends[i] : start + 1;
        while (next < count && range[next].end <= start)
            next++;
        buffer_append(trained, &(char){next < count && range[next].start < end}, 1);
    }
}

bool chat_encode(const ChatTemplate *chat, Encoder *encoder, const ChatMessage *messages, size_t count,
                 bool generation_prompt, Tokens *tokens, Buffer *trained, Error *error) {
    ChatConversation conversation = {messages, count, generation_prompt};
    tokens->count = 0;
    if (!chat_format_check(&chat->format, conversation, error))
        return false;
    Buffer text = {0}, ranges = {0};
    chat_format_render(&chat->format, tokens_of(chat), conversation, &text, &ranges);
    // Any BOS is the template's, so the tokenizer adds none.
    bool ok = text.failed || ranges.failed
                  ? fail_memory(error)
                  : encoder_encode(encoder, text.data, text.length, trained ? ENCODE_ENDS : 0, tokens, error);
    if (ok && trained) {
        mark_tokens(tokens, &ranges, trained);
        ok = !trained->failed || fail_memory(error);
    }
    buffer_free(&text);
    buffer_free(&ranges);
    return ok;
}
