// The ids of `sample_prompts`.
#include <stdio.h>
#include <string.h>

#include "runtime/data/prompt.h"
#include "runtime/programs/prepare/preparation.h"

static void warn_of_unread(const Preparation *job, const Buffer *names) {
    for (size_t at = 0; at < names->length; at += strlen(names->data + at) + 1)
        link_send_event(job->link, "warning", NULL, "sample_prompts.%d: " PROMPT_UNREAD "%s",
                        cJSON_GetArraySize(job->samples), names->data + at);
}

static bool add_sample(Preparation *job, Encoder *encoder, const cJSON *prompt, Error *error) {
    Tokens tokens = {0};
    Buffer unread = {0};
    PromptEncoder prompts = {encoder, job->chat, &job->no_chat, job->config.context, job->config.vocabulary};
    bool added = prompt_encode(&prompts, prompt, &tokens, &unread, error);
    if (added) {
        warn_of_unread(job, &unread);
        cJSON *sample = cJSON_CreateObject();
        added =
            (cJSON_AddItemToArray(job->samples, sample) && json_set(sample, "prompt", cJSON_Duplicate(prompt, true)) &&
             json_set(sample, "ids", cJSON_CreateIntArray(tokens.ids, (int)tokens.count))) ||
            fail_memory(error);
    }
    tokens_free(&tokens);
    buffer_free(&unread);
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
