// What generation needs: the ids of `sample_prompts`, and the tokens that end a continuation.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/prepare/preparation.h"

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
    const cJSON *prompts = json_get(job->spec, "sample_prompts");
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

static bool add_stop(Preparation *job, int id) {
    for (const cJSON *known = job->stop_ids->child; known; known = known->next)
        if (known->valueint == id)
            return true;
    return id < 0 || id >= job->config.vocabulary || cJSON_AddItemToArray(job->stop_ids, cJSON_CreateNumber(id));
}

static bool uses_chat(const Preparation *job) {
    bool used = job->train.report.chat_rows || job->eval.report.chat_rows;
    for (const cJSON *sample = job->samples->child; sample; sample = sample->next)
        used = used || !json_string(sample, "prompt", NULL);
    return used && job->chat;
}

// As Transformers derives one for a model that has none.
static bool create_generation_config(Preparation *job) {
    static const char *const KEYS[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    job->generation_json = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const cJSON *id = json_get(job->config_json, KEYS[i]);
        if (id && !json_set(job->generation_json, KEYS[i], cJSON_Duplicate(id, true)))
            return false;
    }
    return job->generation_json;
}

// The exported model must stop wherever its training data ended, so those tokens join the model's own.
bool prepare_stop_ids(Preparation *job, Error *error) {
    if (!(job->stop_ids = cJSON_CreateArray()) || (!job->generation_json && !create_generation_config(job)))
        return fail_memory(error);
    const cJSON *own = json_get(job->generation_json, "eos_token_id");
    bool added = !json_is_integer(own) || add_stop(job, own->valueint);
    for (const cJSON *id = own ? own->child : NULL; id; id = id->next)
        added = added && (!json_is_integer(id) || add_stop(job, id->valueint));
    int own_count = cJSON_GetArraySize(job->stop_ids);
    added = added && (!job->tokenizer || add_stop(job, tokenizer_special_id(job->tokenizer, "eos_token"))) &&
            (!uses_chat(job) || add_stop(job, chat_template_end_of_turn(job->chat)));
    int count = cJSON_GetArraySize(job->stop_ids);
    if (added && count > own_count)
        added = json_set(job->generation_json, "eos_token_id",
                         cJSON_Duplicate(count == 1 ? job->stop_ids->child : job->stop_ids, true));
    return added || fail_memory(error);
}
