#include "runtime/train/share.h"

#include "runtime/common/base/arithmetic.h"

// Fills the window with a heap of the costliest rows that are yet to be dealt, and returns their number. The search
// starts after the last row dealt: nothing precedes the rows of its cost that follow it, so enough of them end it
// early.
static int64_t select_rows(Share *share) {
    RowSet set = share->set;
    ExampleRow *window = share->window;
    int64_t count = 0, ties = 0, start = share->dealt ? share->last.slot + 1 : 0;
    for (int64_t i = 0; i < set.count && ties < share->capacity; i++) {
        rows_pulse(i, set.count);
        ExampleRow row = set.row(set.context, (start + i) % set.count);
        if (share->dealt && !rows_precede(COSTLIEST_FIRST, &share->last, &row))
            continue;
        ties += share->dealt && row.cost == share->last.cost;
        if (count < share->capacity) {
            window[count++] = row;
            if (count == share->capacity)
                rows_make_heap(COSTLIEST_FIRST, window, count);
        } else if (rows_precede(COSTLIEST_FIRST, &row, &window[0])) {
            rows_replace_top(COSTLIEST_FIRST, window, count, row);
        }
    }
    if (count < share->capacity)
        rows_make_heap(COSTLIEST_FIRST, window, count);
    return count;
}

int64_t share_rows(ExampleRow *rows, int64_t count, Dealing dealing) {
    Load loads[MAX_RANKS] = {0};
    return deal_rows(&dealing, loads, rows, count);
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
        share->dealt += count;
        share->last = share->window[0];
        share->own = deal_rows(&share->dealing, share->loads, share->window, count);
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
