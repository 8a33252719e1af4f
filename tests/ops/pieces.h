// Takes a case's examples through a cached operation in several passes, each of some neighbouring rows. So a pass may
// end one example and start others, and the results must be those of the operation that takes them whole.
#pragma once

#include "tests/ops/trial.h"

enum { MOST_PASS_ROWS = 23 };

typedef struct {
    Trial *trial;
    int examples; // each has a slot
    Tensor *slots, *positions, *starts;
    int first_row, number, used_starts;
    Pieces pieces; // of the pass in hand
} Passes;

// `lengths` ends with a zero.
Passes passes_plan(Trial *trial, const int *lengths);
// False after the last.
bool passes_next(Passes *passes);
// Where the pass begins, in a matrix of the compute type.
void *passes_rows(const Passes *passes, const void *matrix, int stride);
// For all slots, and full of NaNs.
void *passes_cache(const Passes *passes, Element element, int64_t per_slot);
