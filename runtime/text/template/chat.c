// Choosing and opening a template.
#include "runtime/text/template/chat.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/embedded.h"
#include "runtime/text/template/internal.h"
#include "runtime/text/tokenizer/internal.h"

extern const EmbeddedFile NAMED_TEMPLATES[];

// A tokenizer has one template, or a list of named ones.
static const char *own_template(const Tokenizer *tokenizer, const char *name) {
    const cJSON *templates = json_get(tokenizer->config, "chat_template"), *entry;
    cJSON_ArrayForEach(entry, templates) {
        if (strcmp(json_string(entry, "name", ""), name) == 0)
            return json_string(entry, "template", NULL);
    }
    return strcmp(name, "default") == 0 ? json_string(tokenizer->config, "chat_template", NULL) : NULL;
}

static const char *chosen_template(const char *choice) {
    for (const EmbeddedFile *file = NAMED_TEMPLATES; file->name; file++)
        if (strcmp(file->name, choice) == 0)
            return (const char *)file->bytes;
    return choice;
}

// Completes the error with the names on offer.
static bool offer_names(Error *error) {
    if (error_blames_machine(error))
        return false;
    Buffer names = {0};
    for (const EmbeddedFile *file = NAMED_TEMPLATES; file->name; file++)
        buffer_printf(&names, "%s%s", names.length ? ", " : "", file->name);
    Error cause = *error;
    error_set_field(error, cause.code, "chat_template", "%.600s; set chat_template to Jinja text or to one of %s",
                    cause.message, buffer_text(&names));
    buffer_free(&names);
    return false;
}

static bool compile(ChatTemplate *chat, bool is_chosen, Error *error) {
    static const char *const NAMES[TEMPLATE_COUNT] = {"default", "tool_use"};
    if (!own_template(chat->tokenizer, NAMES[TEMPLATE_DEFAULT]))
        return fail(error, ERROR_BAD_MODEL, "the tokenizer has no chat template") || offer_names(error);
    for (int i = 0; i < TEMPLATE_COUNT; i++) {
        const char *source = own_template(chat->tokenizer, NAMES[i]);
        if (!source)
            continue;
        buffer_append_text(&chat->sources[i], source);
        if ((chat->compiled[i] = jinja_compile(source, error)))
            continue;
        return is_chosen ? fail_within(error, ERROR_INVALID_SPEC, "chat_template cannot be read")
                         : fail_within(error, ERROR_BAD_MODEL, "the tokenizer's chat template cannot be read") ||
                               offer_names(error);
    }
    return true;
}

// What Transformers gives every template: the tokenizer's named tokens, such as bos_token.
static void print_tokens(const Tokenizer *tokenizer, Buffer *json) {
    buffer_append_text(json, "{\"tools\": null, \"documents\": null");
    for (const cJSON *entry = tokenizer->config->child; entry; entry = entry->next) {
        if (cJSON_IsString(entry) && names_token(entry->string)) {
            buffer_append_text(json, ",");
            json_print_string(json, entry->string, strlen(entry->string));
            buffer_append_text(json, ":");
            json_print(json, entry);
        }
    }
    buffer_append_text(json, "}");
}

Renderer chat_template_renderer(const ChatTemplate *chat, bool has_tools) {
    static const char EMPTY[] = "{}";
    int which = has_tools && chat->compiled[TEMPLATE_TOOL_USE] ? TEMPLATE_TOOL_USE : TEMPLATE_DEFAULT;
    return (Renderer){
        .tokenizer = chat->tokenizer,
        .jinja = chat->compiled[which],
        .scopes = {json_view_of(&chat->tokens), json_view_of(&chat->variables), {EMPTY, EMPTY + strlen(EMPTY)}},
        .has_tools = has_tools};
}

// A template that fails here may yet work with a row's own variables, and if not, the row will say why.
static bool learn_habits(ChatTemplate *chat, Error *error) {
    Renderer renderer = chat_template_renderer(chat, false);
    if (!(renderer.run = jinja_run_create(renderer.jinja, error)))
        return false;
    bool learned = probe_habits(&renderer, &chat->habits, error);
    jinja_run_free(renderer.run);
    if (!learned)
        return !error_blames_machine(error);
    if (!*chat->habits.answers.end.text && jinja_mentions(renderer.jinja, "eos_token") &&
        !json_string(chat->tokenizer->config, "eos_token", NULL))
        return fail_field(error, ERROR_BAD_MODEL, "chat_template",
                          "the chat template ends turns with the EOS token, and the tokenizer has none; "
                          "set special_tokens.eos_token");
    return true;
}

static bool set_up(ChatTemplate *chat, Tokenizer *tokenizer, const char *choice, const cJSON *variables, Error *error) {
    if (choice && !json_set(tokenizer->config, "chat_template", cJSON_CreateString(chosen_template(choice))))
        return fail_memory(error);
    if (!compile(chat, choice, error))
        return false;
    print_tokens(tokenizer, &chat->tokens);
    if (variables)
        json_print(&chat->variables, variables);
    else
        buffer_append_text(&chat->variables, "{}");
    if (chat->tokens.failed || chat->variables.failed || chat->sources[0].failed || chat->sources[1].failed)
        return fail_memory(error);
    return learn_habits(chat, error);
}

ChatTemplate *chat_template_open(Tokenizer *tokenizer, const char *choice, const cJSON *variables, Error *error) {
    ChatTemplate *chat = calloc(1, sizeof *chat);
    if (!chat) {
        fail_memory(error);
        return NULL;
    }
    chat->tokenizer = tokenizer;
    if (set_up(chat, tokenizer, choice, variables, error))
        return chat;
    chat_template_free(chat);
    return NULL;
}

void chat_template_free(ChatTemplate *chat) {
    if (!chat)
        return;
    for (int i = 0; i < TEMPLATE_COUNT; i++) {
        buffer_free(&chat->sources[i]);
        jinja_free(chat->compiled[i]);
    }
    buffer_free(&chat->tokens);
    buffer_free(&chat->variables);
    chat_habits_free(&chat->habits);
    free(chat);
}

Digest chat_template_digest(const ChatTemplate *chat) {
    const Buffer *parts[] = {&chat->sources[0], &chat->sources[1], &chat->tokens, &chat->variables};
    Hasher hasher;
    hasher_start(&hasher);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        hasher_add(&hasher, buffer_text(parts[i]), parts[i]->length + 1);
    return hasher_digest(&hasher);
}

const TurnEnd *chat_template_turn_end(const ChatTemplate *chat) {
    return &chat->habits.answers.end;
}

size_t chat_template_special_ids(const ChatTemplate *chat, int32_t *ids, size_t capacity) {
    const Tokenizer *tokenizer = chat->tokenizer;
    const Buffer *exchange = &chat->habits.exchange;
    size_t count = 0;
    for (int32_t i = 0; i < tokenizer->added_texts.size && count < capacity; i++) {
        TokenText text = vocabulary_text(&tokenizer->added_texts, i);
        if (memmem(buffer_text(exchange), exchange->length, text.bytes, text.length))
            ids[count++] = added_tokens(tokenizer)[i].id;
    }
    return count;
}
