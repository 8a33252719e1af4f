// How ranks share a set of examples, and cut their shares into micro-batches. Every rank computes the same answer.
#pragma once

#include "runtime/model/config.h"

enum { MAX_RANKS = 1024 };

typedef struct {
    int64_t example;      // the dataset index
    int64_t first_target; // among those of the set, in its original order
    int length, targets;
    double cost;
} Row;

// The multiply-adds of one example's forward pass.
double row_cost(const ModelConfig *config, int length, int targets);

// Deals the rows out, costliest first, each to the rank with the least work so far. Moves those of `rank` to the
// front and returns their number.
int64_t share_rows(Row *rows, int64_t count, int rank, int world);

typedef struct {
    int64_t examples;
    int tokens; // at least the longest row's
} BatchLimits;

// How many of the first rows make the next micro-batch.
int64_t share_next_batch(const Row *rows, int64_t count, BatchLimits limits);
