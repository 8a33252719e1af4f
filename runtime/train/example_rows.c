#include "runtime/train/example_rows.h"

#include "runtime/common/base/pulse.h"

static bool costs_more(const void *context, const ExampleRow *a, const ExampleRow *b) {
    (void)context;
    return a->cost != b->cost ? a->cost > b->cost : a->slot < b->slot;
}

const RowOrder COSTLIEST_FIRST = {.precedes = costs_more};

// Puts `row` in place of the one at `hole`, or below it.
static void sink(RowOrder order, ExampleRow *heap, int64_t count, int64_t hole, ExampleRow row) {
    for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += child + 1 < count && rows_precede(order, &heap[child], &heap[child + 1]);
        if (!rows_precede(order, &row, &heap[child]))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = row;
}

void rows_make_heap(RowOrder order, ExampleRow *rows, int64_t count) {
    for (int64_t i = count / 2; i-- > 0;)
        sink(order, rows, count, i, rows[i]);
}

void rows_replace_top(RowOrder order, ExampleRow *heap, int64_t count, ExampleRow row) {
    sink(order, heap, count, 0, row);
}

// A heapsort, since qsort allocates and cannot show progress.
void rows_sort(RowOrder order, ExampleRow *rows, int64_t count) {
    rows_make_heap(order, rows, count);
    for (int64_t left = count - 1; left > 0; left--) {
        ExampleRow top = rows[0];
        rows_replace_top(order, rows, left, rows[left]);
        rows[left] = top;
        rows_pulse(count - left, count);
    }
}

void rows_pulse(int64_t done, int64_t total) {
    enum { EXAMPLES_PER_PULSE = 1 << 14 };
    if (done == 0 || done % EXAMPLES_PER_PULSE)
        return;
    pulse_enter("planning");
    pulse_set_progress(done, total, "examples");
}
