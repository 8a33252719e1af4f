#include "runtime/answer/inquiry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "runtime/common/base/random.h"

static cJSON *begin_answer(const cJSON *question) {
    cJSON *answer = channel_message("answer");
    cJSON_AddStringToObject(answer, "id", json_string(question, "id", ""));
    return answer;
}

static void send_refusal(Link *link, const cJSON *question, const Error *error) {
    cJSON *answer = begin_answer(question);
    json_set(answer, "error", error_to_json(error));
    link_send(link, answer);
}

// Prompts

static bool encode_prompts(Inquiry *self, Buffer *unread, Error *error) {
    const PromptEncoder *encoder = &self->model->prompts;
    Tokens *tokens = self->prompts;
    if (self->spec.messages)
        return prompt_encode(encoder, json_get(self->message, "request"), tokens, unread, error);
    for (const cJSON *prompt = self->spec.prompt->child; prompt; prompt = prompt->next)
        if (!prompt_encode(encoder, prompt, tokens++, unread, error))
            return false;
    return true;
}

static void send_acceptance(const Inquiry *self, const Buffer *unread) {
    size_t prompt_tokens = 0;
    for (int i = 0; i < COMPLETION_MAX_CHOICES; i++)
        prompt_tokens += self->prompts[i].count;
    cJSON *answer = begin_answer(self->message), *warnings = cJSON_AddArrayToObject(answer, "warnings");
    cJSON_AddNumberToObject(answer, "prompt_tokens", (double)prompt_tokens);
    for (size_t at = 0; warnings && at < unread->length; at += strlen(unread->data + at) + 1) {
        char warning[512];
        snprintf(warning, sizeof warning, PROMPT_UNREAD "%s", unread->data + at);
        cJSON_AddItemToArray(warnings, cJSON_CreateString(warning));
    }
    link_send(self->link, answer);
}

static bool read_question(Inquiry *self, Error *error) {
    CompletionSpec *spec = &self->spec;
    if (!fields_read(COMPLETION_FIELDS, json_get(self->message, "request"), spec, error))
        return false;
    const char *no_chat = self->model->no_chat.message; // up to its advice, which is for a spec
    if (spec->messages && !self->model->chat)
        return fail_field(error, ERROR_NO_CHAT_TEMPLATE, "messages",
                          "%.*s: give /v1/completions a prompt, or set the job's chat_template",
                          (int)strcspn(no_chat, ";"), no_chat);
    if (!spec->has.seed && getrandom(&spec->seed, sizeof spec->seed, 0) < 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot draw a seed");
    Buffer unread = {0};
    bool read = encode_prompts(self, &unread, error);
    if (read)
        send_acceptance(self, &unread);
    else if (!error_blames_machine(error))
        error_set_field(error, ERROR_INVALID_SPEC, spec->prompt ? "prompt" : "messages", "%s is refused: %s",
                        spec->prompt ? "the prompt" : "the conversation", error->message);
    buffer_free(&unread);
    return read;
}

Inquiry *inquiry_accept(const TriedModel *model, Link *link, cJSON *message) {
    Error error;
    Inquiry *self = malloc(sizeof *self);
    if (!self) {
        fail_memory(&error);
        send_refusal(link, message, &error);
        cJSON_Delete(message);
        return NULL;
    }
    *self = (Inquiry){.model = model, .link = link, .message = message};
    if (read_question(self, &error))
        return self;
    send_refusal(link, message, &error);
    inquiry_free(self);
    return NULL;
}

void inquiry_free(Inquiry *self) {
    for (int i = 0; i < COMPLETION_MAX_CHOICES; i++) {
        if (self->choices[i].has_slot)
            generator_drop(self->model->inference.generator, self->choices[i].slot);
        tokens_free(&self->prompts[i]);
    }
    fields_free(COMPLETION_FIELDS, &self->spec);
    cJSON_Delete(self->message);
    free(self);
}

// Choices

static bool begin_choice(Inquiry *self, int index, Error *error) {
    const TriedModel *model = self->model;
    const CompletionSpec *spec = &self->spec;
    const char *stops[COMPLETION_MAX_STOPS + 1];
    int stop_count = 0;
    for (const cJSON *stop = spec->stop ? spec->stop->child : NULL; stop; stop = stop->next)
        stops[stop_count++] = stop->valuestring;
    const TurnEnd *turn_end = spec->messages ? chat_template_turn_end(model->chat) : NULL;
    if (turn_end && turn_end->id < 0)
        stops[stop_count++] = turn_end->text;
    const Tokens *prompt = &self->prompts[index / spec->n];
    GenerationRequest request = {
        .prompt = prompt->ids,
        .prompt_length = (int)prompt->count,
        .max_new_tokens = spec->has.max_tokens ? spec->max_tokens : INT32_MAX,
        .draw = {spec->temperature, spec->top_p, random_derive((uint64_t)spec->seed, (uint64_t)(index % spec->n))},
        .stop_ids = model->stop_ids,
        .stop_id_count = model->stop_id_count + (turn_end && turn_end->id >= 0),
        .text = {.tokenizer = model->tokenizer, .stands_alone = turn_end, .stops = stops, .stop_count = stop_count}};
    InquiryChoice *choice = &self->choices[index];
    return choice->has_slot = generator_add(model->inference.generator, &request, &choice->slot, error);
}

static bool send_news(Inquiry *self, int index, Error *error) {
    Generator *generator = self->model->inference.generator;
    InquiryChoice *choice = &self->choices[index];
    Generation generation = generator_view(generator, choice->slot);
    if (generation.finish == FINISH_NOT_FINITE)
        return fail(error, ERROR_BAD_MODEL, "the model's scores are not finite at token %d of the answer",
                    generation.count + 1);
    if (generation.text_length == choice->sent && !generation.finish)
        return true;
    char *text = strndup(generation.text + choice->sent, generation.text_length - choice->sent);
    if (!text)
        return fail_memory(error);
    choice->sent = generation.text_length;
    cJSON *answer = begin_answer(self->message);
    cJSON_AddNumberToObject(answer, "choice", index);
    cJSON_AddStringToObject(answer, "text", text);
    free(text);
    if (generation.finish) {
        bool stopped = generation.finish == FINISH_STOP_ID || generation.finish == FINISH_STOP_STRING;
        cJSON_AddStringToObject(answer, "finish_reason", stopped ? "stop" : "length");
        cJSON_AddNumberToObject(answer, "tokens", generation.count);
        cJSON_AddBoolToObject(answer, "last", ++self->ended == completion_choices(&self->spec));
        generator_drop(generator, choice->slot);
        choice->has_slot = false;
    }
    link_send(self->link, answer);
    return true;
}

static bool tend(Inquiry *self, Error *error) {
    for (int index = 0; index < self->begun; index++)
        if (self->choices[index].has_slot && !send_news(self, index, error))
            return false;
    while (self->begun < completion_choices(&self->spec) && generator_has_room(self->model->inference.generator))
        if (!begin_choice(self, self->begun++, error))
            return false;
    return true;
}

bool inquiry_tend(Inquiry *self) {
    Error error;
    if (tend(self, &error))
        return self->ended < completion_choices(&self->spec);
    send_refusal(self->link, self->message, &error);
    return false;
}
