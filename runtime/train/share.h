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
// What a micro-batch costs whatever it holds, in the same unit: it takes every weight through memory once more.
double batch_cost(const ModelConfig *config);

typedef struct {
    int64_t examples;
    int tokens; // at least the longest row's
} BatchLimits;

// Deals the rows out, costliest first, each to the rank that would finish it soonest. A row that makes its rank begin
// a further micro-batch costs `overhead` more. Moves the rows of `rank` to the front and returns their number.
int64_t share_rows(Row *rows, int64_t count, BatchLimits limits, double overhead, int rank, int world);

// How many of the first rows make the next micro-batch.
int64_t share_next_batch(const Row *rows, int64_t count, BatchLimits limits);
