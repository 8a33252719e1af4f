#include <string.h>

#include "jobs/state/retention.h"
#include "tests/unit/unit.h"

// A letter for each step from 1: c for a checkpoint, r for a recovery one. A dash is doomed.
static void keeps_what_the_policy_says(void **state) {
    (void)state;
    static const struct {
        const char *before;
        RetentionPolicy policy;
        const char *after;
    } CASES[] = {
        {"ccccc", {0, NO_STEP, false}, "ccccc"},
        {"ccccc", {2, NO_STEP, false}, "---cc"},
        {"ccccc", {2, 2, false}, "-c--c"},
        {"ccccc", {1, 2, false}, "-c--c"},
        {"ccccc", {3, 2, false}, "-c-cc"},
        {"ccccc", {2, 5, false}, "---cc"},
        {"crcr", {0, NO_STEP, false}, "c-cr"},
        {"ccr", {1, NO_STEP, false}, "-cr"},
        {"crc", {1, NO_STEP, false}, "-rc"},
        {"crcr", {0, NO_STEP, true}, "c-c-"},
        {"rcr", {1, 1, true}, "rc-"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        const char *before = CASES[i].before;
        SavedStep saved[8];
        char after[8] = "";
        size_t count = strlen(before), doomed = 0;
        for (size_t k = 0; k < count; k++)
            saved[k] = (SavedStep){.step = (int64_t)k + 1, .recovery = before[k] == 'r'};
        size_t reported = retention_mark(saved, count, &CASES[i].policy);
        for (size_t k = 0; k < count; k++) {
            after[k] = saved[k].doomed ? '-' : before[k];
            doomed += saved[k].doomed;
        }
        assert_string_equal(after, CASES[i].after);
        assert_int_equal(reported, doomed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(keeps_what_the_policy_says)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
