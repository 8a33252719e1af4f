// How ranks share a set of examples, and cut their shares into micro-batches. Every rank computes the same answer.
#pragma once

#include "runtime/common/protocol/channel.h"

typedef struct {
    int64_t example; // the dataset index
    // Rows of equal cost keep the order of their set, which either of these gives.
    union {
        int64_t slot;         // in a step
        int64_t first_result; // among those of an evaluation's round
    };
    int length, targets;
    double cost;
} ExampleRow;

typedef struct {
    int64_t examples;
    int tokens; // at least the longest row's
} BatchLimits;

// Whether a micro-batch that holds so much has room for the row.
static inline bool batch_has_room(BatchLimits limits, int64_t examples, int64_t tokens, const ExampleRow *row) {
    return examples < limits.examples && tokens + row->length <= limits.tokens;
}

// Rows are dealt out costliest first, each to the rank that would finish it soonest. A row that makes its rank begin a
// further micro-batch costs `overhead` more.
typedef struct {
    BatchLimits limits;
    double overhead;
    int rank, world;
} Dealing;

// Moves the rows of `dealing.rank` to the front and returns their number.
int64_t share_rows(ExampleRow *rows, int64_t count, Dealing dealing);
// How many of the first rows make the next micro-batch.
int64_t share_next_batch(const ExampleRow *rows, int64_t count, BatchLimits limits);

// Rows that are computed when they are asked for.
typedef struct {
    ExampleRow (*row)(const void *context, int64_t slot);
    const void *context;
    int64_t count;
} RowSet;

typedef struct {
    double cost;
    int64_t examples, tokens; // of its last micro-batch
    int64_t full_batches;     // before that one
} Load;

// The rows that share_rows would give, from a set of any size. The set is searched again for each window's worth.
typedef struct {
    RowSet set;
    Dealing dealing;
    Load loads[MAX_RANKS];
    ExampleRow *window; // [capacity]
    int64_t capacity;
    int64_t dealt;     // of the set
    ExampleRow last;   // of those
    int64_t own, next; // this rank's rows in the window, and how many of them have been taken
} Share;

void share_start(Share *share, RowSet set, Dealing dealing, ExampleRow *window, int64_t capacity);
// False after the rank's last row.
bool share_next(Share *share, ExampleRow *row);
// After that: the most micro-batches that any rank has.
int64_t share_most_batches(const Share *share);

// For a loop over a step's examples: shows its progress if it is long enough to be seen.
void share_pulse(int64_t done, int64_t total);
