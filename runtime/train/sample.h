// Greedy continuations of `sample_prompts`.
#pragma once

#include "runtime/train/trainer.h"

// The room that continuing the prompts takes: the longest alone, and all at once.
typedef struct {
    int longest;
    int64_t tokens;
} SampleSize;

SampleSize sample_size(const Trainer *trainer);
// Sends a `sample` event for each prompt and clears `progress.owes_samples`, unless a pause comes first. Only the first
// rank does anything.
bool sample_prompts(Trainer *trainer, Error *error);
