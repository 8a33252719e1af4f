// Greedy continuations of `sample_prompts`.
#pragma once

#include "runtime/train/continuations.h"
#include "runtime/train/inputs.h"

int sample_count(const Inputs *inputs);
// The most tokens that a prompt and its continuation can have.
int sample_context(const Inputs *inputs, int64_t max_new_tokens);

typedef struct {
    const GenerationRoom *room;
    const Inputs *inputs;
    int64_t max_new_tokens, step;
} SampleRequest;

// Sends a `sample` event for each prompt, unless a pause has them `abandoned`. The first rank computes, and the others
// only lend it their parts of the weights. Collective.
bool sample_prompts(const SampleRequest *request, bool *abandoned, Error *error);
