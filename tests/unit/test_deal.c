// Dealing rows that share prefixes. Here a row's `example` is its family and its `targets` the prefix of that family.
#include "runtime/common/base/random.h"
#include "runtime/train/deal.h"
#include "tests/unit/unit.h"

enum { MOST_ROWS = 64, MOST_WORLD = 8 };

typedef struct {
    ExampleRow rows[MOST_ROWS];
    int count;
    int common; // tokens that all rows begin with
} Set;

static void add_row(Set *set, int family, int prefix, int own) {
    int length = set->common + prefix + own;
    set->rows[set->count] = (ExampleRow){family, .slot = set->count, length, prefix, length};
    set->count++;
}

static int32_t id_at(const Set *set, const ExampleRow *row, int position) {
    if (position >= row->length)
        return END_OF_SPAN;
    if (position < set->common)
        return 0;
    return (int32_t)(position < set->common + row->targets ? row->example : MOST_ROWS + row->slot);
}

static int64_t positions_compared;

static TokenComparison compare_rows(const void *context, const ExampleRow *a, const ExampleRow *b, int first) {
    for (int position = first;; position++) {
        int32_t x = id_at(context, a, position), y = id_at(context, b, position);
        positions_compared++;
        if (x != y || x == END_OF_SPAN)
            return (TokenComparison){position - first, {x, y}};
    }
}

static double spared_tokens(const void *context, const ExampleRow *row, int tokens) {
    (void)context;
    (void)row;
    return tokens;
}

typedef struct {
    int64_t slots[MOST_WORLD][MOST_ROWS]; // each rank's, in order and counted from 1
    double slowest;
} Outcome;

// Deals as each rank would, and checks that they agree: on who has each row, and on each one's micro-batches.
static Outcome deal(const Set *set, Dealing dealing, bool shares) {
    Outcome outcome = {0};
    int owners[MOST_ROWS] = {0};
    dealing.compare = shares ? compare_rows : NULL;
    dealing.spared = spared_tokens;
    dealing.context = set;
    for (dealing.rank = 0; dealing.rank < dealing.world; dealing.rank++) {
        Set copy = *set;
        Load loads[MOST_WORLD] = {0};
        int64_t own = deal_rows(&dealing, loads, copy.rows, copy.count), full_batches = 0, examples = 0, tokens = 0;
        for (int64_t i = 0; i < own; tokens += copy.rows[i++].length, examples++) {
            outcome.slots[dealing.rank][i] = copy.rows[i].slot + 1;
            owners[copy.rows[i].slot]++;
            if (!batch_has_room(dealing.limits, examples, tokens, &copy.rows[i]))
                full_batches++, examples = tokens = 0;
        }
        assert_int_equal(loads[dealing.rank].full_batches, full_batches);
        assert_int_equal(loads[dealing.rank].examples, examples);
        outcome.slowest = loads[dealing.rank].cost > outcome.slowest ? loads[dealing.rank].cost : outcome.slowest;
    }
    for (int i = 0; i < set->count; i++)
        assert_int_equal(owners[i], 1);
    return outcome;
}

static void assert_dealt_by_cost(const Set *set, Dealing dealing) {
    Outcome sharing = deal(set, dealing, true), plain = deal(set, dealing, false);
    assert_memory_equal(sharing.slots, plain.slots, sizeof plain.slots);
}

static int draw(int seed, int index, int below) {
    return (int)(random_derive(random_derive(3, (uint64_t)seed), (uint64_t)index) % (uint64_t)below);
}

static void each_family_goes_to_one_rank(void **state) {
    (void)state;
    Set set = {0};
    for (int i = 0; i < 16; i++)
        add_row(&set, i % 4, 100, 10 + i / 4);
    assert_near(deal(&set, (Dealing){{8, 999}, .world = 4}, true).slowest, 100 + 10 + 11 + 12 + 13, 0);
}

static void a_family_is_parted_to_keep_ranks_busy(void **state) {
    (void)state;
    Set set = {0};
    for (int i = 0; i < 24; i++)
        add_row(&set, i % 3, 40, 20);
    assert_near(deal(&set, (Dealing){{24, 9999}, .world = 2}, true).slowest, 2 * 40 + 12 * 20, 0);
}

static void rows_are_dealt_by_cost_where_order_spares_nothing(void **state) {
    (void)state;
    for (int seed = 0; seed < 40; seed++) {
        Set unrelated = {.common = seed % 2 * 50}, related = {0};
        for (int i = 0; i < 32; i++) {
            add_row(&unrelated, 31 - i, 0, 2 + draw(seed, i, 200));
            add_row(&related, i % 4, 100, 2 + draw(seed, i, 200));
        }
        assert_dealt_by_cost(&unrelated, (Dealing){{4, 9999}, .overhead = 20, .world = seed % 2 ? 8 : 3});
        assert_dealt_by_cost(&related, (Dealing){{1, 9999}, .overhead = 20, .world = 4});
    }
}

// In runs of the tokens' order, one rank's long rows would be beside the other's short ones.
static void ranks_in_step_run_like_micro_batches_together(void **state) {
    (void)state;
    Set set = {0};
    for (int i = 0; i < 9; i++)
        add_row(&set, (int[]){0, 3, 1, 2, 4}[i / 2], 20, i < 4 ? 100 : i < 8 ? 10 : 15);
    static const int64_t SLOTS[MOST_WORLD][MOST_ROWS] = {{1, 2, 5, 6, 9}, {3, 4, 7, 8}};
    Outcome outcome = deal(&set, (Dealing){{2, 9999}, .world = 2, .in_step = true}, true);
    assert_memory_equal(outcome.slots, SLOTS, sizeof SLOTS);
}

// Whole micro-batches would leave one rank idle in the last pass, which costs more than they spare.
static void ranks_in_step_are_dealt_by_cost_if_that_is_sooner(void **state) {
    (void)state;
    Set set = {0};
    for (int i = 0; i < 6; i++)
        add_row(&set, i / 2, 20, 100);
    assert_dealt_by_cost(&set, (Dealing){{2, 9999}, .world = 2, .in_step = true});
}

static void ranks_agree_and_sharing_never_costs_time(void **state) {
    (void)state;
    for (int seed = 0; seed < 300; seed++) {
        Set set = {.common = draw(seed, 100, 3) * 10};
        for (int i = 0, count = 1 + draw(seed, 101, MOST_ROWS), families = 1 + draw(seed, 102, 12); i < count; i++) {
            int family = draw(seed, i, families);
            add_row(&set, family, draw(seed, 200 + family, 80), 1 + draw(seed, 300 + i, 80));
        }
        Dealing dealing = {{1 + draw(seed, 103, 9), 180 + draw(seed, 104, 600)}, 15, .world = 1 + draw(seed, 105, 8)};
        assert_true(deal(&set, dealing, true).slowest <= deal(&set, dealing, false).slowest);
        dealing.in_step = true;
        deal(&set, dealing, true);
    }
}

static void rows_that_part_at_one_place_are_read_once(void **state) {
    (void)state;
    for (int common = 0; common <= 500; common += 500) {
        Set set = {.common = common};
        for (int i = 0; i < MOST_ROWS; i++)
            add_row(&set, i, 0, 1 + i);
        positions_compared = 0;
        deal(&set, (Dealing){{8, 9999}, .world = 1}, true);
        assert_int_equal(positions_compared, MOST_ROWS * (common + 1) + 1); // the first is read to its end
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_goes_to_one_rank),
        cmocka_unit_test(a_family_is_parted_to_keep_ranks_busy),
        cmocka_unit_test(rows_are_dealt_by_cost_where_order_spares_nothing),
        cmocka_unit_test(ranks_in_step_run_like_micro_batches_together),
        cmocka_unit_test(ranks_in_step_are_dealt_by_cost_if_that_is_sooner),
        cmocka_unit_test(ranks_agree_and_sharing_never_costs_time),
        cmocka_unit_test(rows_that_part_at_one_place_are_read_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
