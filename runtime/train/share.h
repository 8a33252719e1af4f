// A rank's share of a set of examples, of any size, and its micro-batches.
#pragma once

#include "runtime/common/protocol/channel.h"
#include "runtime/train/deal.h"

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

// The rows that share_rows would give, from a set of any size, except that rows are brought together for their prefixes
// only within a window. The set is searched again for each window's worth.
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
