// Takes the examples of one dataset into the engine, a micro-batch at a time.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/data/token_file.h"
#include "runtime/model/engine.h"
#include "runtime/train/share.h"

typedef struct {
    const Engine *engine;
    const TokenFile *file; // NULL where only samples go through
    BatchLimits limits;
    BatchBuilder *builder;
    Activations activations;
} Feed;

// Describes an example. `place` is its slot in a step, or its first target in an evaluation's round.
ExampleRow feed_row(const Feed *feed, int64_t example, int64_t place);
Dealing feed_dealing(const Feed *feed, const Collectives *group);
// Adds a row to the next micro-batch. Its dropout follows from `key` and its example.
void feed_add(Feed *feed, const ExampleRow *row, uint64_t key);
// Runs the body on the `rows` that were added. Fails if there was room for none.
bool feed_forward(Feed *feed, int64_t rows, Pass *pass, Error *error);
