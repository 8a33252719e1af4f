#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/pulse.h"
#include "runtime/device/dropout.h"
#include "runtime/train/plan.h"
#include "runtime/train/share.h"
#include "tests/unit/unit.h"

static void scales_in_decimal(void **state) {
    (void)state;
    assert_int_equal(plan_scale_up(1.1, 50), 55);
    assert_int_equal(plan_scale_up(0.07, 100), 7);
    assert_int_equal(plan_scale_up(0.1, 226), 23);
    assert_int_equal(plan_scale_up(1.0000000000000002, 3), 4);
    assert_int_equal(plan_scale_up(1e-300, 5), 1);
    assert_int_equal(plan_scale_up(3000, 7), 21000);
    assert_int_equal(plan_scale_up(0, 7), 0);
    assert_int_equal(plan_scale_up(1e300, 7), JSON_MAX_INTEGER);
}

static void shuffles_are_permutations(void **state) {
    (void)state;
    for (int64_t count = 1; count < 300; count++) {
        bool seen[300] = {false};
        for (int64_t index = 0; index < count; index++) {
            int64_t place = random_permute((uint64_t)count * 77, index, count);
            assert_in_range(place, 0, count - 1);
            assert_false(seen[place]);
            seen[place] = true;
        }
    }
}

static void shuffles_are_even(void **state) {
    (void)state;
    enum { COUNT = 5, DRAWS = 20000 };
    int pairs[COUNT][COUNT] = {{0}};
    for (uint64_t key = 0; key < DRAWS; key++)
        pairs[random_permute(key, 0, COUNT)][random_permute(key, 1, COUNT)]++;
    for (int first = 0; first < COUNT; first++)
        for (int second = 0; second < COUNT; second++)
            if (first != second) // 1000 each, with a deviation of 31
                assert_in_range(pairs[first][second], 860, 1140);
}

// Checkpoints of version 1 resume correctly only while these stay as they are.
static void generators_are_those_of_format_1(void **state) {
    (void)state;
    Plan plan = {
        .examples = 10, .batch_size = 4, .examples_per_epoch = 10, .steps_per_epoch = 3, .seed = 42, .shuffle = true};
    char order[21] = "";
    for (int step = 1, at = 0; step <= 6; step++)
        for (int slot = 0; slot < plan_step_size(&plan, step); slot++)
            order[at++] = (char)('0' + plan_example(&plan, step, slot));
    assert_string_equal(order, "52894136072508146793");
    assert_int_equal(random_bits(dropout_row(1, 2, 3), 4), 0x40495d57);
}

static void dropout_keeps_its_share(void **state) {
    (void)state;
    int kept = 0, both_kept = 0;
    for (uint64_t token = 0; token < 400; token++)
        for (uint32_t column = 0; column < 500; column++) {
            uint64_t row = dropout_row(token, 3, 0);
            int keeps = dropout_keeps(row, column, dropout_threshold(0.25F));
            kept += keeps;
            both_kept += keeps && dropout_keeps(row, column + 1, dropout_threshold(0.25F));
        }
    assert_near(kept / 200000.0, 0.75, 0.004);
    assert_near(both_kept / 200000.0, 0.75 * 0.75, 0.006);
}

static void ranks_share_by_cost(void **state) {
    (void)state;
    static const int LENGTHS[] = {10, 10, 60, 10, 10, 20};
    int dealt = 0;
    for (int rank = 0; rank < 2; rank++) {
        ExampleRow rows[COUNT_OF(LENGTHS)];
        for (int i = 0; i < (int)COUNT_OF(rows); i++)
            rows[i] = (ExampleRow){.example = i, .first_result = i, .length = LENGTHS[i], .cost = LENGTHS[i]};
        int64_t count = share_rows(rows, COUNT_OF(rows), (Dealing){{9, 99}, .rank = rank, .world = 2}), tokens = 0;
        for (int64_t i = 0; i < count; i++) {
            tokens += rows[i].length;
            dealt += 1 << rows[i].example;
        }
        assert_int_equal(tokens, 60);
        assert_int_equal(share_next_batch(rows, count, (BatchLimits){.examples = 3, .tokens = 60}), rank ? 3 : 1);
        assert_int_equal(share_next_batch(rows, count, (BatchLimits){.examples = 9, .tokens = 39}), rank ? 2 : 0);
    }
    assert_int_equal(dealt, 63);
}

static void a_small_gain_in_balance_is_not_worth_another_micro_batch(void **state) {
    (void)state;
    for (int overhead = 0; overhead <= 20; overhead += 20) {
        ExampleRow rows[] = {{.length = 35, .cost = 35},
                             {.length = 12, .cost = 12},
                             {.length = 11, .cost = 11},
                             {.length = 10, .cost = 10}};
        int64_t count = share_rows(rows, COUNT_OF(rows), (Dealing){{2, 99}, overhead, .rank = 1, .world = 2});
        assert_int_equal(count, overhead ? 2 : 3);
    }
}

typedef struct {
    int lengths;
    int64_t *reads;
} RandomRows;

static ExampleRow random_row(const void *context, int64_t slot) {
    const RandomRows *rows = context;
    int length = 2 + (int)(random_derive(5, (uint64_t)slot) % (uint64_t)rows->lengths);
    ++*rows->reads;
    return (ExampleRow){.example = 7 * slot, .slot = slot, .length = length, .cost = length};
}

static void windows_change_nothing_in_a_share(void **state) {
    (void)state;
    enum { COUNT = 300 };
    static const int CAPACITIES[] = {1, 2, 7, 100, COUNT - 1, COUNT, COUNT + 1};
    ExampleRow whole[COUNT], window[COUNT + 1], row;
    int64_t reads = 0;
    for (int trial = 0; trial < 12; trial++) {
        RandomRows rows = {.lengths = 1 << trial / 3 * 3, .reads = &reads};
        Dealing dealing = {{.examples = 5, .tokens = 600}, .overhead = 9, .rank = trial % 3, .world = 3};
        for (int slot = 0; slot < COUNT; slot++)
            whole[slot] = random_row(&rows, slot);
        int64_t own = share_rows(whole, COUNT, dealing);
        assert_true(own > 0);
        for (int64_t i = 1; i < own; i++)
            assert_true(whole[i - 1].cost == whole[i].cost ? whole[i - 1].slot < whole[i].slot
                                                           : whole[i - 1].cost > whole[i].cost);
        for (size_t i = 0; i < COUNT_OF(CAPACITIES); i++) {
            Share share;
            int64_t taken = 0;
            share_start(&share, (RowSet){random_row, &rows, COUNT}, dealing, window, CAPACITIES[i]);
            for (; share_next(&share, &row); taken++)
                assert_true(taken < own && row.example == whole[taken].example);
            assert_int_equal(taken, own);
        }
    }
}

static void a_set_of_few_lengths_is_searched_few_times(void **state) {
    (void)state;
    enum { COUNT = 40000, LENGTHS = 3 };
    ExampleRow window[100], row;
    int64_t reads = 0;
    Share share;
    share_start(&share, (RowSet){random_row, &(RandomRows){LENGTHS, &reads}, COUNT}, (Dealing){{8, 99}, .world = 1},
                window, COUNT_OF(window));
    uint64_t work = pulse_snapshot().work;
    assert_true(share_next(&share, &row));
    assert_string_equal(pulse_snapshot().phase, "planning");
    assert_true(pulse_snapshot().work > work);
    while (share_next(&share, &row))
        continue;
    assert_in_range(reads, COUNT, (2 * LENGTHS + 1) * COUNT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scales_in_decimal),
        cmocka_unit_test(shuffles_are_permutations),
        cmocka_unit_test(shuffles_are_even),
        cmocka_unit_test(generators_are_those_of_format_1),
        cmocka_unit_test(dropout_keeps_its_share),
        cmocka_unit_test(ranks_share_by_cost),
        cmocka_unit_test(a_small_gain_in_balance_is_not_worth_another_micro_batch),
        cmocka_unit_test(windows_change_nothing_in_a_share),
        cmocka_unit_test(a_set_of_few_lengths_is_searched_few_times),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
