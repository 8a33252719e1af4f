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

// Sends a `sample` event for each prompt and clears `*owed`, unless a pause comes first. The first rank
// computes, and the others only lend it their parts of the weights. Collective.
bool sample_prompts(const SampleRequest *request, bool *owed, Error *error);
