#include "runtime/text/template/jinja/sorting.h"

#include "runtime/text/template/jinja/run.h"
#include "runtime/text/template/jinja/values.h"

typedef struct {
    JinjaRun *run;
    const Value *keys;
    bool is_reversed;
    size_t *order, *spare;
} Sorting;

// Keys that are equal need have no order, as undefined ones do not.
static bool precedes(const Sorting *sorting, size_t first, size_t second) {
    Value left = sorting->keys[first], right = sorting->keys[second];
    return !are_equal(sorting->run, left, right) &&
           (sorting->is_reversed ? is_less(sorting->run, right, left) : is_less(sorting->run, left, right));
}

static void merge_sort(const Sorting *sorting, size_t start, size_t end) {
    if (end - start < 2)
        return;
    size_t middle = start + (end - start) / 2, *order = sorting->order;
    merge_sort(sorting, start, middle);
    merge_sort(sorting, middle, end);
    spend(sorting->run, end - start);
    for (size_t left = start, right = middle, next = start; next < end; next++) {
        bool takes_right = left == middle || (right < end && precedes(sorting, order[right], order[left]));
        sorting->spare[next] = order[takes_right ? right++ : left++];
    }
    memcpy(order + start, sorting->spare + start, (end - start) * sizeof *order);
}

Value sorted_by(JinjaRun *run, Value items, Value keys, bool is_reversed) {
    size_t *order = workspace_allocate(&run->workspace, 2 * (size_t)items.length, sizeof *order);
    for (size_t i = 0; i < items.length; i++)
        order[i] = i;
    merge_sort(&(Sorting){run, keys.items, is_reversed, order, order + items.length}, 0, items.length);
    Value sorted = new_sequence(run, TYPE_LIST, items.length);
    for (; sorted.length < items.length; sorted.length++)
        sorted.items[sorted.length] = items.items[order[sorted.length]];
    return sorted;
}
