// The ids of `sample_prompts`.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/programs/prepare/preparation.h"

static bool encode_conversation(const Preparation *job, Encoder *encoder, const cJSON *conversation, Tokens *tokens,
                                Error *error) {
    if (!job->chat) {
        *error = job->no_chat;
        return false;
    }
    size_t count = 0;
    ChatMessage *messages = calloc((size_t)cJSON_GetArraySize(conversation) + 1, sizeof *messages);
    if (!messages)
        return fail_memory(error);
    for (const cJSON *message = conversation->child; message; message = message->next)
        messages[count++] =
            (ChatMessage){.role = json_string(message, "role", ""), .content = json_string(message, "content", "")};
    bool encoded = chat_encode(job->chat, encoder, messages, count, true, tokens, NULL, error);
    free(messages);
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
    const cJSON *messages = json_get(prompt, "messages");
    bool added = (text ? encoder_encode(encoder, text, strlen(text), ENCODE_SPECIAL, &tokens, error)
                       : encode_conversation(job, encoder, messages ? messages : prompt, &tokens, error)) &&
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
