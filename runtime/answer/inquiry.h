// One request for completions, from when its prompts are encoded until its last choice is written.
#pragma once

#include <sys/queue.h>

#include "runtime/answer/tried_model.h"
#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/completion_spec.h"

typedef struct {
    bool has_slot;
    int slot;
    size_t sent; // bytes of its text
} InquiryChoice;

typedef struct Inquiry {
    TAILQ_ENTRY(Inquiry) order;
    const TriedModel *model;
    Link *link;
    cJSON *message; // the supervisor's `question`
    CompletionSpec spec;
    Tokens prompts[COMPLETION_MAX_CHOICES];
    InquiryChoice choices[COMPLETION_MAX_CHOICES];
    int begun, ended; // choices, which begin in order
} Inquiry;

// Takes ownership of the message, and tells the supervisor whether the question is accepted. NULL if it is not.
Inquiry *inquiry_accept(const TriedModel *model, Link *link, cJSON *message);
// Also frees its slots.
void inquiry_free(Inquiry *self);

// Gives free slots to choices that have yet to begin, and sends what the others have written. Returns whether there is
// more to come.
bool inquiry_tend(Inquiry *self);
