// The labels of a classifier's rows, each with the index that it got when it was first seen.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

enum { MOST_LABELS = 1000, MOST_LABEL_BYTES = 200 };

typedef struct {
    size_t file; // among the dataset's
    char unit[8];
    int64_t line; // in that unit
} RowPlace;

typedef struct {
    char name[MOST_LABEL_BYTES + 1];
    RowPlace first; // row that has it
} Label;

// Start from {0}.
typedef struct {
    Buffer labels;     // Label values: plain data, since the cache stores it
    Buffer likenesses; // a Digest for each
    Buffer by_name;    // their indexes as ints, sorted for searching
    Buffer declared;   // a JSON list of the names that a file gives to the numbers 0, 1, ..., or empty
} LabelSet;

int label_set_count(const LabelSet *set);
const char *label_set_name(const LabelSet *set, int index);
RowPlace label_set_place(const LabelSet *set, int index);
// Finds the name's index, adding it if it is new. It fails for one too many, and for one that looks like another.
bool label_set_include(LabelSet *set, const char *name, RowPlace place, int *index, Error *error);
// Gives -1 unless the name looks like a label: it differs at most in case, width, spacing or the punctuation around it,
// or is a number of the same value.
bool label_set_find_alike(const LabelSet *set, const char *name, int *index, Error *error);
void label_set_free(LabelSet *set);

// NaN unless it is a decimal number.
double label_number(const char *name);
// Numbers by value, and then the rest by code point.
int label_compare(const char *a, const char *b);
