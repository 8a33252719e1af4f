// Which rank gets which examples, and in what order. Every rank computes the same answer.
//
// Rows are dealt out costliest first, each to the rank that would finish it soonest. A prefix that all have is shared
// in any order. Where more can be spared, ranks take their rows in the order of their tokens, so that those which begin
// alike meet in a micro-batch; and if that ends sooner still, each rank gets one run of that order. Ranks that
// are in step for several micro-batches get whole ones instead, so that those which run together cost about the same.
#pragma once

#include "runtime/data/token_file.h"
#include "runtime/train/example_rows.h"

typedef struct {
    int64_t examples;
    int tokens; // at least the longest row's; a shared one counts for each row that has it
} BatchLimits;

// Whether a micro-batch that holds so much has room for the row.
static inline bool batch_has_room(BatchLimits limits, int64_t examples, int64_t tokens, const ExampleRow *row) {
    return examples < limits.examples && tokens + row->length <= limits.tokens;
}

typedef struct {
    BatchLimits limits;
    double overhead; // what a row costs more if it makes its rank begin a further micro-batch
    int rank, world;
    bool in_step; // ranks wait for each other in every micro-batch
    // Compares two rows from `first` on, before which they are known to be alike. Rows that cannot share with each
    // other part at 0, whatever their tokens. NULL where none can.
    TokenComparison (*compare)(const void *context, const ExampleRow *a, const ExampleRow *b, int first);
    // What a row costs less if so many of its first tokens are shared.
    double (*spared)(const void *context, const ExampleRow *row, int tokens);
    const void *context;
} Dealing;

// What a rank has been dealt.
typedef struct {
    double cost;
    int64_t examples, tokens; // of its last micro-batch
    int64_t full_batches;     // before that one
} Load;

// Adds the rows to the ranks' loads. Moves those of `dealing->rank` to the front, and returns their number.
int64_t deal_rows(const Dealing *dealing, Load *loads, ExampleRow *rows, int64_t count);
