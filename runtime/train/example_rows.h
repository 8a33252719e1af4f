// Examples as rows to be dealt out, and their sorting.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Where a row's tokens part from another's.
typedef struct {
    int alike;    // tokens before that
    int32_t next; // the row's own id there, or -1 if it ends
} Fork;

typedef struct {
    int64_t example; // the dataset index
    // Rows that are otherwise equal keep the order of their set, which either of these gives.
    union {
        int64_t slot;         // in a step
        int64_t first_result; // among those of an evaluation's round
    };
    int length, targets;
    double cost;
    // These are set by the dealing.
    int rank;
    Fork fork;         // from one row of those being dealt, the same for all
    double batch_cost; // of its micro-batch, where whole ones are dealt out
} ExampleRow;

// A total order.
typedef struct {
    bool (*precedes)(const void *context, const ExampleRow *a, const ExampleRow *b);
    const void *context;
} RowOrder;

extern const RowOrder COSTLIEST_FIRST;

static inline bool rows_precede(RowOrder order, const ExampleRow *a, const ExampleRow *b) {
    return order.precedes(order.context, a, b);
}

// A heap has the row that comes last at its top.
void rows_make_heap(RowOrder order, ExampleRow *rows, int64_t count);
void rows_replace_top(RowOrder order, ExampleRow *heap, int64_t count, ExampleRow row);
void rows_sort(RowOrder order, ExampleRow *rows, int64_t count);

// For a loop over a step's examples: shows its progress if it is long enough to be seen.
void rows_pulse(int64_t done, int64_t total);
