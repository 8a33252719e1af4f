// A worker's `answer` messages (docs/protocol.md), in OpenAI's shapes: as one reply, or as a stream's events.
#pragma once

#include "runtime/common/spec/completion_spec.h"

typedef struct {
    Buffer text; // unless it is streamed
    bool has_begun, was_cut;
} CompletionChoice;

typedef struct {
    char id[32], model[64];
    bool is_chat, streams, streams_usage;
    int64_t created;
    cJSON *warnings; // until they are printed
    int64_t prompt_tokens, completion_tokens;
    CompletionChoice choices[COMPLETION_MAX_CHOICES];
    int choice_count;
    bool has_begun, has_ended; // the prompts were accepted; the last choice is finished
} Completion;

void completion_start(Completion *self, const CompletionSpec *spec, const char *id);
void completion_free(Completion *self);

// Appends to `events` what a stream has to say of the message.
bool completion_take(Completion *self, const cJSON *answer, Buffer *events, Error *error);
// Once it has ended, if it is not streamed.
void completion_print(Completion *self, Buffer *out);
