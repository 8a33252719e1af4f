// A tokenized dataset, memory-mapped: examples of token ids with their labels.
#pragma once

#include <stdint.h>

#include "runtime/common/base/error.h"

enum { LABEL_IGNORED = -100, NO_CLASS = -1 };

// A preference pair is one example: the chosen sequence, and from `second` on the rejected one, each with its prompt.
// The first token of neither is a target. In an example that has a class, which is its one target, the labels mean
// nothing and `second` is the first token of type 1.
typedef struct {
    const int32_t *ids;
    const int32_t *labels; // unshifted, as in Transformers; NULL where they equal the ids
    int length;
    int second;      // where its second part begins, or 0 if it has one part
    int class_index; // or NO_CLASS
} TokenExample;

typedef struct TokenFile TokenFile;

typedef struct {
    int64_t examples, tokens, targets;
    int longest;
    int64_t longest_example; // the index of one that long
} TokenTotals;

// Takes constant time. A file of a newer format version is refused.
TokenFile *token_file_open(const char *path, Error *error);
void token_file_close(TokenFile *file);

TokenTotals token_file_totals(const TokenFile *file);
int token_file_length(const TokenFile *file, int64_t example);
// Positions after the first whose label is not LABEL_IGNORED, or 1 for a class. At least 1. These take constant time.
int token_file_targets(const TokenFile *file, int64_t example);
int token_file_second(const TokenFile *file, int64_t example);
int token_file_class(const TokenFile *file, int64_t example);
// Fills token_file_length ids and as many labels, unshifted as in Transformers.
void token_file_read(const TokenFile *file, int64_t example, int32_t *ids, int32_t *labels);

// An example's tokens from `first` on, and before `end`.
typedef struct {
    int64_t example;
    int first, end;
} ExampleSpan;

enum { END_OF_SPAN = -1 };

typedef struct {
    int alike;       // how many first ids two spans have in common
    int32_t next[2]; // the id that follows those in each, or END_OF_SPAN
} TokenComparison;

// Reads no further than the first difference.
TokenComparison token_file_compare(const TokenFile *file, ExampleSpan a, ExampleSpan b);

typedef bool ExampleVisitor(void *context, int64_t index, const TokenExample *example, Error *error);

// Visits the examples in order, all of them `passes` times over. Publishes its progress in the pulse, as `unit`.
bool token_file_visit(const TokenFile *file, int64_t passes, const char *unit, ExampleVisitor *visit, void *context,
                      Error *error);
