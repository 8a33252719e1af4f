// Generating within a job: each rank takes its own prompts through the engine that trains.
#pragma once

#include "runtime/generate/generator.h"
#include "runtime/train/feed.h"

// The workspace is the feeds' too, so nothing in it outlasts a run.
typedef struct {
    const Team *team;
    const Engine *engine;
    PassShape shape;
    void *workspace;
} GenerationRoom;

typedef struct {
    int64_t count; // on this rank; may be 0
    bool (*describe)(void *context, int64_t index, GenerationRequest *request, Error *error);
    // Sees a sequence after every pass, until it is finished or this sets `*is_done`.
    bool (*review)(void *context, int64_t index, Generation so_far, bool *is_done, Error *error);
    void *context;
} Continuations;

// A pause ends them within a pass, and all ranks then find them `abandoned`. Collective.
bool continuations_run(const GenerationRoom *room, Continuations work, bool *abandoned, Error *error);
