// Which of a micro-batch's tokens get rows of their own. The rows are a tree of prefixes, laid out depth first: where
// an example begins as the one before it does, it takes that one's rows. Its last token always has its own.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Sharing has attention copy the whole batch's keys and values, so it must be of a prefix that is more than a
// template's first few tokens, and must spare at least one part in so many of the work.
enum { FEWEST_SHARED_TOKENS = 4, SHARING_SPARES_ONE_IN = 32 };

typedef struct {
    int32_t *row_starts; // [examples + 1] of each one's own rows
    int32_t *row_of;     // by token
} PrefixTree;

typedef struct {
    int count;
    const int32_t *ids;
    const int32_t *starts; // [count + 1] in `ids`
    // Whether the same tokens give the same values in an example and in the one before it. NULL if they never do.
    bool (*may_share)(const void *context, int example);
    const void *context;
} TreeExamples;

// Returns the number of rows.
int prefix_tree_grow(PrefixTree tree, TreeExamples examples);
