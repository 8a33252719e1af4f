// The lengths of a dataset's examples, for sizing micro-batches.
#pragma once

#include "runtime/data/token_file.h"

typedef struct {
    int64_t *count_of; // [longest + 1]
    int longest;       // 0 without examples
} Lengths;

// `file` may be NULL.
bool lengths_count(const TokenFile *file, Lengths *lengths, Error *error);
void lengths_free(Lengths *lengths);

// The tokens in the `examples` longest examples.
int64_t lengths_most_tokens(const Lengths *lengths, int64_t examples);
// The most examples, up to `limit`, that fit in `tokens`.
int64_t lengths_most_examples(const Lengths *lengths, int64_t tokens, int64_t limit);
