#include "runtime/train/share.h"

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

void share_pulse(int64_t done, int64_t total) {
    enum { EXAMPLES_PER_PULSE = 1 << 14 };
    if (done == 0 || done % EXAMPLES_PER_PULSE)
        return;
    pulse_enter("planning");
    pulse_set_progress(done, total, "examples");
}

// The order of dealing

static bool precedes(const ExampleRow *a, const ExampleRow *b) {
    return a->cost != b->cost ? a->cost > b->cost : a->slot < b->slot;
}

// A heap has the row that comes last at its top. This puts `row` in place of the one at `hole`, or below it.
static void sink(ExampleRow *heap, int64_t count, int64_t hole, ExampleRow row) {
    for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += child + 1 < count && precedes(&heap[child], &heap[child + 1]);
        if (!precedes(&row, &heap[child]))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = row;
}

static void make_heap(ExampleRow *rows, int64_t count) {
    for (int64_t i = count / 2; i-- > 0;)
        sink(rows, count, i, rows[i]);
}

// A heapsort, since qsort allocates and cannot show progress.
static void sort_rows(ExampleRow *rows, int64_t count) {
    make_heap(rows, count);
    for (int64_t left = count - 1; left > 0; left--) {
        ExampleRow top = rows[0];
        sink(rows, left, 0, rows[left]);
        rows[left] = top;
        share_pulse(count - left, count);
    }
}

// Fills the window with the first rows that are yet to be dealt, in any order, and returns their number. The search
// starts after the last row dealt: nothing precedes the rows of its cost that follow it, so enough of them end it
// early.
static int64_t select_rows(Share *share) {
    RowSet set = share->set;
    ExampleRow *window = share->window;
    int64_t count = 0, ties = 0, start = share->dealt ? share->last.slot + 1 : 0;
    for (int64_t i = 0; i < set.count && ties < share->capacity; i++) {
        share_pulse(i, set.count);
        ExampleRow row = set.row(set.context, (start + i) % set.count);
        if (share->dealt && !precedes(&share->last, &row))
            continue;
        ties += share->dealt && row.cost == share->last.cost;
        if (count < share->capacity) {
            window[count++] = row;
            if (count == share->capacity)
                make_heap(window, count);
        } else if (precedes(&row, &window[0])) {
            sink(window, count, 0, row);
        }
    }
    return count;
}

// Dealing

static Load with_row(Load load, const ExampleRow *row, const Dealing *dealing) {
    if (!batch_has_room(dealing->limits, load.examples, load.tokens, row))
        load = (Load){.cost = load.cost + dealing->overhead, .full_batches = load.full_batches + 1};
    return (Load){load.cost + row->cost, load.examples + 1, load.tokens + row->length, load.full_batches};
}

// Takes sorted rows. Moves the rank's own to the front, and returns their number.
static int64_t deal(ExampleRow *rows, int64_t count, const Dealing *dealing, Load *loads) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        share_pulse(i, count);
        int chosen = 0;
        Load least = with_row(loads[0], &rows[i], dealing);
        for (int other = 1; other < dealing->world; other++) {
            Load load = with_row(loads[other], &rows[i], dealing);
            if (load.cost < least.cost) {
                least = load;
                chosen = other;
            }
        }
        loads[chosen] = least;
        if (chosen == dealing->rank)
            rows[kept++] = rows[i];
    }
    return kept;
}

int64_t share_rows(ExampleRow *rows, int64_t count, Dealing dealing) {
    Load loads[MAX_RANKS] = {0};
    sort_rows(rows, count);
    return deal(rows, count, &dealing, loads);
}

int64_t share_next_batch(const ExampleRow *rows, int64_t count, BatchLimits limits) {
    int64_t taken = 0, tokens = 0;
    while (taken < count && batch_has_room(limits, taken, tokens, &rows[taken]))
        tokens += rows[taken++].length;
    return taken;
}

void share_start(Share *share, RowSet set, Dealing dealing, ExampleRow *window, int64_t capacity) {
    *share = (Share){.set = set, .dealing = dealing, .window = window, .capacity = capacity};
}

bool share_next(Share *share, ExampleRow *row) {
    while (share->next == share->own) {
        int64_t count = share->dealt < share->set.count ? select_rows(share) : 0;
        if (count == 0)
            return false;
        sort_rows(share->window, count);
        share->dealt += count;
        share->last = share->window[count - 1];
        share->own = deal(share->window, count, &share->dealing, share->loads);
        share->next = 0;
    }
    *row = share->window[share->next++];
    return true;
}

int64_t share_most_batches(const Share *share) {
    int64_t most = 0;
    for (const Load *load = share->loads; load < share->loads + share->dealing.world; load++)
        most = max_i64(most, load->full_batches + (load->examples > 0));
    return most;
}
