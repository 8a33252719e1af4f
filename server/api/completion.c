#include "server/api/completion.h"

#include <stdio.h>

#include "runtime/common/base/clock.h"
#include "server/text.h"

void completion_start(Completion *self, const CompletionSpec *spec, const char *id) {
    *self = (Completion){.is_chat = spec->messages,
                         .streams = spec->stream,
                         .streams_usage = json_bool(spec->stream_options, "include_usage", false),
                         .created = (int64_t)clock_unix(),
                         .choice_count = completion_choices(spec)};
    snprintf(self->id, sizeof self->id, "%s", id);
    snprintf(self->model, sizeof self->model, "%s", spec->model);
}

void completion_free(Completion *self) {
    for (int i = 0; i < self->choice_count; i++)
        buffer_free(&self->choices[i].text);
    cJSON_Delete(self->warnings);
}

// Up to the first of its choices.
static void open_object(Completion *self, Buffer *out) {
    const char *kind = !self->is_chat ? "text_completion" : self->streams ? "chat.completion.chunk" : "chat.completion";
    buffer_printf(out, "%s{\"id\":\"%s\",\"object\":\"%s\",\"created\":%lld", self->streams ? "data: " : "", self->id,
                  kind, (long long)self->created);
    json_print_text_member(out, "model", self->model);
    if (cJSON_GetArraySize(self->warnings) > 0) {
        buffer_append_text(out, ",\"warnings\":");
        json_print(out, self->warnings);
    }
    cJSON_Delete(self->warnings);
    self->warnings = NULL;
    buffer_append_text(out, ",\"choices\":[");
}

static void close_object(const Completion *self, bool with_usage, Buffer *out) {
    long long prompt = self->prompt_tokens, completion = self->completion_tokens;
    buffer_append_text(out, "]");
    if (with_usage)
        buffer_printf(out, ",\"usage\":{\"prompt_tokens\":%lld,\"completion_tokens\":%lld,\"total_tokens\":%lld}",
                      prompt, completion, prompt + completion);
    buffer_append_text(out, self->streams ? "}\n\n" : "}");
}

// `finish_reason` is NULL while it goes on.
static void print_choice(Completion *self, int index, const char *text, const char *finish_reason, Buffer *out) {
    CompletionChoice *choice = &self->choices[index];
    buffer_printf(out, "{\"index\":%d,\"logprobs\":null,", index);
    if (self->is_chat)
        buffer_printf(out, "\"%s\":{%s\"content\":", self->streams ? "delta" : "message",
                      choice->has_begun ? "" : "\"role\":\"assistant\",");
    else
        buffer_append_text(out, "\"text\":");
    json_print_string(out, text, strlen(text));
    buffer_append_text(out, self->is_chat ? "}" : "");
    json_print_text_member(out, "finish_reason", finish_reason);
    buffer_append_text(out, "}");
    choice->has_begun = true;
}

static void print_chunk(Completion *self, int index, const char *text, const char *finish_reason, Buffer *events) {
    open_object(self, events);
    print_choice(self, index, text, finish_reason, events);
    close_object(self, false, events);
}

static const char *finish_reason_of(const CompletionChoice *choice) {
    return choice->was_cut ? "length" : "stop";
}

static void end_stream(Completion *self, Buffer *events) {
    if (self->streams_usage) {
        open_object(self, events);
        close_object(self, true, events);
    }
    buffer_append_text(events, "data: [DONE]\n\n");
}

static void take_acceptance(Completion *self, const cJSON *answer) {
    self->has_begun = true;
    self->prompt_tokens = json_integer(answer, "prompt_tokens", 0);
    self->warnings = cJSON_Duplicate(json_get(answer, "warnings"), true);
}

static bool take_piece(Completion *self, const cJSON *answer, Buffer *events, Error *error) {
    int64_t index = json_integer(answer, "choice", -1);
    if (index < 0 || index >= self->choice_count)
        return fail(error, ERROR_INTERNAL, "the model's process answered choice %lld of %d", (long long)index,
                    self->choice_count);
    CompletionChoice *choice = &self->choices[index];
    const char *text = json_string(answer, "text", ""), *finish_reason = json_string(answer, "finish_reason", NULL);
    choice->was_cut = text_equals(finish_reason, "length");
    self->completion_tokens += json_integer(answer, "tokens", 0);
    self->has_ended = json_bool(answer, "last", false);
    if (!self->streams) {
        buffer_append_text(&choice->text, text);
        return !choice->text.failed || fail_memory(error);
    }
    // OpenAI gives the reason in a chunk without text, and some clients drop any text beside it.
    if (*text)
        print_chunk(self, (int)index, text, NULL, events);
    if (finish_reason)
        print_chunk(self, (int)index, "", finish_reason_of(choice), events);
    if (self->has_ended)
        end_stream(self, events);
    return !events->failed || fail_memory(error);
}

bool completion_take(Completion *self, const cJSON *answer, Buffer *events, Error *error) {
    if (self->has_begun)
        return take_piece(self, answer, events, error);
    take_acceptance(self, answer);
    return true;
}

void completion_print(Completion *self, Buffer *out) {
    open_object(self, out);
    for (int index = 0; index < self->choice_count; index++) {
        const CompletionChoice *choice = &self->choices[index];
        buffer_append_text(out, index ? "," : "");
        print_choice(self, index, buffer_text(&choice->text), finish_reason_of(choice), out);
    }
    close_object(self, true, out);
}
