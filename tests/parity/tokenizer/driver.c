// Lets tests reach the tokenizer: `tokenizer-driver FOLDER|bytes` answers each line of JSON with another.
//   {"encode": TEXT, "special": BOOL, "ends": BOOL}  ->  {"ids": [...], "ends": [...]}
//   {"input": TEXT, "pair": TEXT, "max_length": N}   ->  {"ids": [...], "truncated": BOOL, "second_type_start": N}
//   {"decode": IDS}                                  ->  {"text": TEXT}
//   {"chat": MESSAGES, "tools": LIST, "variables": OBJECT, "generation_prompt": BOOL}
//                                                    ->  {"ids": [...], "trained": [...], "unread": [...]}
//   {"jinja": SOURCE, "variables": OBJECT}           ->  {"text": TEXT}
//   {"template": NAME or JINJA or ""}, {"add": SPECIAL_TOKENS}, {"save": FOLDER}  ->  {"size": N}
// A request that fails is answered with {"error": MESSAGE}.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/data/conversation.h"
#include "runtime/text/template/jinja/jinja.h"

typedef struct {
    Tokenizer *tokenizer;
    Encoder *encoder;
    ChatTemplate *chat;
    Conversation conversation;
    JsonView request; // as written, since cJSON does not tell 1.0 from 1
    Tokens tokens;
    Buffer bytes, reply;
} Driver;

#define PRINT_LIST(out, name, values, count)                                                                           \
    do {                                                                                                               \
        buffer_printf(out, "%s\"%s\":[", (out)->length ? "," : "", name);                                              \
        for (size_t i = 0; i < (count); i++)                                                                           \
            buffer_printf(out, "%s%ld", i ? "," : "", (long)(values)[i]);                                              \
        buffer_append_text(out, "]");                                                                                  \
    } while (0)

static bool encode(Driver *driver, const cJSON *request, Error *error) {
    const char *text = json_string(request, "encode", "");
    bool ends = json_bool(request, "ends", false);
    int flags = (json_bool(request, "special", false) ? ENCODE_SPECIAL : 0) | (ends ? ENCODE_ENDS : 0);
    driver->tokens.count = 0;
    if (!encoder_encode(driver->encoder, text, strlen(text), flags, &driver->tokens, error))
        return false;
    PRINT_LIST(&driver->reply, "ids", driver->tokens.ids, driver->tokens.count);
    PRINT_LIST(&driver->reply, "ends", driver->tokens.ends, ends ? driver->tokens.count : 0);
    return true;
}

static bool encode_input(Driver *driver, const cJSON *request, Error *error) {
    const char *text = json_string(request, "input", ""), *pair = json_string(request, "pair", "");
    TextInput input = {text, pair, strlen(text), strlen(pair), (size_t)json_integer(request, "max_length", INT32_MAX)};
    InputLayout layout;
    driver->tokens.count = 0;
    if (!encoder_encode_input(driver->encoder, input, &driver->tokens, &layout, error))
        return false;
    PRINT_LIST(&driver->reply, "ids", driver->tokens.ids, driver->tokens.count);
    buffer_printf(&driver->reply, ",\"truncated\":%s,\"second_type_start\":%zu", layout.truncated ? "true" : "false",
                  layout.second_type_start);
    return true;
}

static bool decode(Driver *driver, const cJSON *list, Error *error) {
    int32_t *ids = calloc((size_t)cJSON_GetArraySize(list) + 1, sizeof *ids);
    if (!ids)
        return fail_memory(error);
    size_t count = 0;
    for (const cJSON *id = list->child; id; id = id->next)
        ids[count++] = id->valueint;
    buffer_clear(&driver->bytes);
    tokenizer_decode(driver->tokenizer, ids, count, &driver->bytes);
    free(ids);
    buffer_append_text(&driver->reply, "\"text\":");
    json_print_string(&driver->reply, buffer_text(&driver->bytes), driver->bytes.length);
    return true;
}

static bool chat(Driver *driver, bool as_prompt, Error *error) {
    Conversation *conversation = &driver->conversation;
    ChatContext context = {.tools = json_view_member(driver->request, "tools"),
                           .variables = json_view_member(driver->request, "variables")};
    buffer_clear(&driver->bytes);
    if (!driver->chat)
        return fail(error, ERROR_INTERNAL, "no template is open");
    if (!conversation_start(conversation, driver->chat, context, error) ||
        !conversation_add_list(conversation, "messages", json_view_member(driver->request, "chat"), true, error) ||
        !(as_prompt ? conversation_encode_prompt(conversation, driver->encoder, &driver->tokens, error)
                    : conversation_encode(conversation, driver->encoder, &driver->tokens, &driver->bytes, error)))
        return false;
    PRINT_LIST(&driver->reply, "ids", driver->tokens.ids, driver->tokens.count);
    PRINT_LIST(&driver->reply, "trained", driver->bytes.data, driver->bytes.length);
    const Buffer *unread = &conversation->transcript.unread;
    buffer_append_text(&driver->reply, ",\"unread\":[");
    for (size_t at = 0; at < unread->length; at += strlen(unread->data + at) + 1) {
        buffer_append_text(&driver->reply, at ? "," : "");
        json_print_string(&driver->reply, unread->data + at, strlen(unread->data + at));
    }
    buffer_append_text(&driver->reply, "]");
    return true;
}

static bool render(Driver *driver, const char *source, Error *error) {
    JsonView variables = json_view_member(driver->request, "variables");
    Jinja *jinja = jinja_compile(source, error);
    JinjaRun *run = jinja ? jinja_run_create(jinja, error) : NULL;
    Rendering rendering;
    bool rendered = run && jinja_render(run, &variables, 1, &rendering, error);
    if (rendered) {
        buffer_append_text(&driver->reply, "\"text\":");
        json_print_string(&driver->reply, rendering.text, rendering.length);
    }
    jinja_run_free(run);
    jinja_free(jinja);
    return rendered;
}

static bool answer(Driver *driver, const cJSON *request, Error *error) {
    if (json_get(request, "encode"))
        return encode(driver, request, error);
    if (json_get(request, "input"))
        return encode_input(driver, request, error);
    if (json_get(request, "decode"))
        return decode(driver, json_get(request, "decode"), error);
    if (json_get(request, "chat"))
        return chat(driver, json_bool(request, "generation_prompt", false), error);
    if (json_get(request, "jinja"))
        return render(driver, json_string(request, "jinja", ""), error);
    const char *name = json_string(request, "template", NULL), *folder = json_string(request, "save", NULL);
    if (!tokenizer_add_special_tokens(driver->tokenizer, json_get(request, "add"), error))
        return false;
    if (name) {
        conversation_free(&driver->conversation);
        chat_template_free(driver->chat);
        driver->chat = chat_template_open(driver->tokenizer, *name ? name : NULL, NULL, error);
    }
    if ((name && !driver->chat) || (folder && !tokenizer_save(driver->tokenizer, folder, error)))
        return false;
    buffer_printf(&driver->reply, "\"size\":%d", tokenizer_size(driver->tokenizer));
    return true;
}

static void serve(Driver *driver) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        Error error;
        cJSON *request = json_parse(line, (size_t)length, JSON_MAX_DEPTH, &error);
        driver->request = (JsonView){line, line + length - 1};
        buffer_clear(&driver->reply);
        if (!request || !answer(driver, request, &error)) {
            buffer_append_text(&driver->reply, "\"error\":");
            json_print_string(&driver->reply, error.message, strlen(error.message));
        }
        printf("{%s}\n", buffer_text(&driver->reply));
        cJSON_Delete(request);
    }
    free(line);
}

int main(int argc, char **argv) {
    Error error = {.message = "usage: tokenizer-driver FOLDER|bytes"};
    Driver driver = {0};
    if (argc == 2)
        driver.tokenizer = strcmp(argv[1], "bytes") == 0 ? tokenizer_bytes(&error) : tokenizer_load(argv[1], &error);
    driver.encoder = driver.tokenizer ? encoder_create(driver.tokenizer, &error) : NULL;
    int status = !driver.encoder;
    if (driver.encoder)
        serve(&driver);
    else
        fprintf(stderr, "%s\n", error.message);
    tokens_free(&driver.tokens);
    buffer_free(&driver.bytes);
    buffer_free(&driver.reply);
    conversation_free(&driver.conversation);
    chat_template_free(driver.chat);
    encoder_free(driver.encoder);
    tokenizer_free(driver.tokenizer);
    return status;
}
