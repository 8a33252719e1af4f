// Takes the examples of one dataset into the engine, a micro-batch at a time.
#pragma once

#include "runtime/data/token_file.h"
#include "runtime/model/engine.h"
#include "runtime/objectives/objective.h"
#include "runtime/train/share.h"
#include "runtime/train/team.h"

typedef struct {
    const Engine *engine;
    const Objective *objective;
    const ObjectiveSettings *settings;
    const TokenFile *file; // NULL if the job has no such dataset
    BatchLimits limits;

    Activations activations;
    BatchBuilder *builder;
    BatchExample *examples; // of the next micro-batch
    int count;
    float *scratch;            // [limits.tokens]
    double (*reference)[PAIR]; // by example, if the objective compares pairs; reference.c fills it
} Feed;

// Allocates, once the first five members are set. Close on failure too.
bool feed_open(Feed *feed, PassShape shape, void *workspace, Error *error);
void feed_close(Feed *feed);

// Describes an example. `place` is its slot in a step, or its first result in a round.
ExampleRow feed_row(const Feed *feed, int64_t example, int64_t place);
Dealing feed_dealing(const Feed *feed, const Collectives *group);
// Adds a row to the next micro-batch. Its dropout follows from `key` and its example.
void feed_add(Feed *feed, const ExampleRow *row, uint64_t key);
// Runs the body on the rows that were added. Fails if there was room for none, unless the pass is meant to be idle.
bool feed_forward(Feed *feed, bool is_idle, ObjectiveBatch *batch, Error *error);

// Whether all ranks must make the same passes. One that has no rows left then makes idle ones.
static inline bool feed_is_collective(const Feed *feed) {
    return layout_is_sharded(&feed->engine->network->layout);
}

// For work that a pause cuts short: whether this rank is to make another pass. Collective if passes are.
bool passes_go_on(const Engine *engine, const Team *team, bool has_rows, bool *goes_on, Error *error);
