// Greedy continuations of `sample_prompts`.
#pragma once

#include "runtime/train/feed.h"
#include "runtime/train/inputs.h"
#include "runtime/train/team.h"

// The room that continuing the prompts takes: the longest alone, and all at once.
typedef struct {
    int longest;
    int64_t tokens;
} SampleSize;

SampleSize sample_size(const Inputs *inputs, int64_t max_new_tokens);

typedef struct {
    const Team *team;
    Feed *feed;
    const Inputs *inputs;
    int64_t max_new_tokens, step;
} SampleRequest;

// Sends a `sample` event for each prompt and clears `*owed`, unless a pause comes first. One rank does it alone.
bool sample_prompts(const SampleRequest *request, bool *owed, Error *error);
