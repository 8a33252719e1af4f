// The ids of `sample_prompts`.
#include <stdio.h>
#include <string.h>

#include "runtime/data/conversation.h"
#include "runtime/programs/prepare/preparation.h"

static void warn_of_unread(const Preparation *job, const Buffer *names) {
    for (size_t at = 0; at < names->length; at += strlen(names->data + at) + 1)
        link_send_event(job->link, "warning", NULL, "sample_prompts.%d: the chat template does not read %s",
                        cJSON_GetArraySize(job->samples), names->data + at);
}

// `prompt` is a list of messages, or an object that has one.
static bool encode_messages(const Preparation *job, Encoder *encoder, JsonView prompt, Tokens *tokens, Error *error) {
    JsonView messages = json_view_kind(prompt) == JSON_LIST ? prompt : json_view_member(prompt, "messages");
    ChatContext context = {.tools = json_view_member(prompt, "tools"),
                           .variables = json_view_member(prompt, "chat_template_kwargs")};
    Conversation conversation = {0};
    bool encoded = conversation_start(&conversation, job->chat, context, error) &&
                   conversation_add_list(&conversation, "messages", messages, false, error) &&
                   conversation_encode_prompt(&conversation, encoder, tokens, error);
    if (encoded)
        warn_of_unread(job, &conversation.transcript.unread);
    conversation_free(&conversation);
    return encoded;
}

static bool encode_conversation(const Preparation *job, Encoder *encoder, const cJSON *prompt, Tokens *tokens,
                                Error *error) {
    if (!job->chat) {
        *error = job->no_chat;
        return false;
    }
    Buffer json = {0};
    json_print(&json, prompt);
    bool encoded = json.failed ? fail_memory(error) : encode_messages(job, encoder, json_view_of(&json), tokens, error);
    buffer_free(&json);
    return encoded;
}

static bool check_fits(const Preparation *job, const Tokens *tokens, Error *error) {
    if (!tokens->count || tokens->count >= (size_t)job->config.context)
        return fail(error, ERROR_INVALID_SPEC, "it has %zu tokens, and the model can continue 1 to %d", tokens->count,
                    job->config.context - 1);
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] >= job->config.vocabulary)
            return fail(error, ERROR_INVALID_SPEC, "it has the token %d, and the model's vocabulary is %d",
                        tokens->ids[i], job->config.vocabulary);
    return true;
}

static bool add_sample(Preparation *job, Encoder *encoder, const cJSON *prompt, Error *error) {
    Tokens tokens = {0};
    const char *text = cJSON_GetStringValue(prompt);
    bool added = (text ? encoder_encode(encoder, text, strlen(text), ENCODE_SPECIAL, &tokens, error)
                       : encode_conversation(job, encoder, prompt, &tokens, error)) &&
                 check_fits(job, &tokens, error);
    if (added) {
        cJSON *sample = cJSON_CreateObject();
        added =
            (cJSON_AddItemToArray(job->samples, sample) && json_set(sample, "prompt", cJSON_Duplicate(prompt, true)) &&
             json_set(sample, "ids", cJSON_CreateIntArray(tokens.ids, (int)tokens.count))) ||
            fail_memory(error);
    }
    tokens_free(&tokens);
    return added;
}

bool prepare_samples(Preparation *job, Error *error) {
    if (!(job->samples = cJSON_CreateArray()))
        return fail_memory(error);
    const cJSON *prompts = job->spec.sample_prompts;
    if (!prompts || !prompts->child)
        return true;
    if (!job->tokenizer)
        return fail_field(error, ERROR_BAD_MODEL, "sample_prompts", "sample_prompts needs a tokenizer: %s",
                          job->no_tokenizer.message);
    Encoder *encoder = encoder_create(job->tokenizer, error);
    if (!encoder)
        return false;
    const cJSON *prompt = prompts->child;
    while (prompt && add_sample(job, encoder, prompt, error))
        prompt = prompt->next;
    encoder_free(encoder);
    if (!prompt)
        return true;
    snprintf(error->param, sizeof error->param, "sample_prompts.%d", cJSON_GetArraySize(job->samples));
    return fail_within(error, ERROR_INVALID_SPEC, "%s", error->param);
}
