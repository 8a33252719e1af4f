#include "jobs/launch/diagnosis.h"
#include "tests/unit/unit.h"

enum { NOW = 100, TIMEOUT = 30, HEALTHY = -2 };

static Vitals working(double idle) {
    return (Vitals){.phase = "backward", .step = 7, .heard_at = NOW, .advanced_at = NOW - idle};
}

static Vitals waiting(double idle, int64_t sequence) {
    return (Vitals){.phase = "reduce",
                    .waiting = true,
                    .heard_at = NOW,
                    .advanced_at = NOW - idle,
                    .waited_at = NOW,
                    .collective = {.sequence = sequence, .history = sequence}};
}

static Vitals silent(Vitals last, double seconds) {
    last.heard_at = NOW - seconds;
    last.waited_at = last.waiting ? last.heard_at : 0;
    return last;
}

static int culprit(Vitals a, Vitals b, Vitals c) {
    Fault fault;
    return diagnose_stall((Vitals[]){a, b, c}, 3, NOW, TIMEOUT, &fault) ? fault.rank : HEALTHY;
}

static void names_the_rank_that_the_others_wait_for(void **state) {
    (void)state;
    Vitals ranks[] = {waiting(40, 5), working(30), waiting(35, 5)};
    Fault fault;
    assert_true(diagnose_stall(ranks, 3, NOW, TIMEOUT, &fault));
    assert_int_equal(fault.error.code, ERROR_WORKER_STALLED);
    assert_int_equal(fault.rank, 1);
    assert_string_equal(fault.phase, "backward");
    assert_int_equal(fault.step, 7);
    assert_int_equal(culprit(waiting(40, 5), working(29), waiting(35, 5)), HEALTHY);
}

static void a_silent_rank_is_at_fault_whatever_it_last_said(void **state) {
    (void)state;
    assert_int_equal(culprit(waiting(30, 4), waiting(30, 5), silent(waiting(30, 5), 29.8)), 2);
    assert_int_equal(culprit(working(31), silent(waiting(31, 5), 29), waiting(31, 5)), 1);
    assert_int_equal(culprit(working(0), silent(waiting(30, 5), 30), working(0)), 1);
    // A few late pulses do not take the blame from a rank that has done nothing for long.
    assert_int_equal(culprit(working(31), silent(waiting(31, 5), 2), waiting(31, 5)), 0);
}

static void waiting_is_fine_while_another_rank_advances(void **state) {
    (void)state;
    assert_int_equal(culprit(working(1), waiting(90, 5), waiting(90, 5)), HEALTHY);
    Vitals just_released = working(90);
    just_released.waited_at = NOW - 1;
    assert_int_equal(culprit(working(1), just_released, just_released), HEALTHY);
    assert_int_equal(culprit(working(1), working(30), waiting(90, 5)), 1);
}

static void when_all_wait_the_one_behind_is_named_or_none(void **state) {
    (void)state;
    assert_int_equal(culprit(waiting(30, 6), waiting(30, 5), waiting(30, 4)), 2);
    assert_int_equal(culprit(waiting(30, 5), waiting(30, 5), waiting(30, 5)), NO_RANK);
}

static void a_finished_rank_is_not_watched(void **state) {
    (void)state;
    Vitals finished = silent(working(90), 90);
    finished.finished = true;
    assert_int_equal(culprit(working(1), finished, finished), HEALTHY);
    assert_int_equal(culprit(finished, working(30), finished), 1);
    assert_int_equal(culprit(finished, finished, finished), HEALTHY);
}

static void a_mismatch_names_the_odd_rank(void **state) {
    (void)state;
    Vitals usual = {.collective = {.sequence = 9, .history = 1, .operation = "all_reduce", .bytes = 64}};
    Vitals odd = {.collective = {.sequence = 9, .history = 2, .operation = "all_gather", .bytes = 12}};
    Fault fault;
    assert_true(diagnose_mismatch((Vitals[]){odd, usual, usual}, 3, &fault));
    assert_int_equal(fault.error.code, ERROR_COLLECTIVE_MISMATCH);
    assert_int_equal(fault.rank, 0);
    assert_contains(fault.error.message, "rank 0 entered all_gather of 12 bytes but rank 1 entered all_reduce of 64");
    odd.collective.sequence = 10;
    assert_false(diagnose_mismatch((Vitals[]){odd, usual, usual}, 3, &fault));
}

static void says_who_waits_for_whom(void **state) {
    (void)state;
    Vitals ranks[] = {waiting(5, 5), silent(waiting(5, 5), 5), waiting(5, 4)};
    assert_true(rank_waits_for(ranks, 3, 0, 1, NOW));
    assert_false(rank_waits_for(ranks, 3, 0, 2, NOW));
    assert_false(rank_waits_for(ranks, 3, 1, 0, NOW));
    ranks[1] = waiting(5, 5);
    assert_true(rank_waits_for(ranks, 3, 0, 2, NOW));
    assert_false(rank_waits_for(ranks, 3, 0, 1, NOW));
    assert_false(rank_waits_for(ranks, 3, 0, 0, NOW));
}

static void prefers_the_root_cause_and_retries_only_what_may_pass(void **state) {
    (void)state;
    Fault echo = {.error.code = ERROR_COLLECTIVE_FAILED}, death = {.error.code = ERROR_WORKER_DIED};
    Fault cause = {.error.code = ERROR_NON_FINITE_LOSS};
    assert_true(fault_explains(&death, &echo) && fault_explains(&cause, &death));
    assert_false(fault_explains(&echo, &cause) || fault_explains(&death, &cause) || fault_explains(&death, &death));
    assert_true(fault_is_transient(&echo) && fault_is_transient(&death));
    assert_false(fault_is_transient(&cause));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_the_rank_that_the_others_wait_for),
        cmocka_unit_test(a_silent_rank_is_at_fault_whatever_it_last_said),
        cmocka_unit_test(waiting_is_fine_while_another_rank_advances),
        cmocka_unit_test(when_all_wait_the_one_behind_is_named_or_none),
        cmocka_unit_test(a_finished_rank_is_not_watched),
        cmocka_unit_test(a_mismatch_names_the_odd_rank),
        cmocka_unit_test(says_who_waits_for_whom),
        cmocka_unit_test(prefers_the_root_cause_and_retries_only_what_may_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
