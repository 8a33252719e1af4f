#include <pthread.h>

#include "runtime/common/base/pulse.h"
#include "tests/unit/unit.h"

static void *work_and_wait(void *unused) {
    pulse_enter_background();
    pulse_advance();
    pulse_set_waiting(true);
    return unused;
}

static void a_background_thread_counts_only_while_it_is_followed(void **state) {
    (void)state;
    for (int follows = 0; follows <= 1; follows++) {
        pthread_t thread;
        pulse_follow_background(follows);
        assert_int_equal(pthread_create(&thread, NULL, work_and_wait, NULL), 0);
        pthread_join(thread, NULL);
        assert_int_equal(pulse_snapshot().work, follows);
        assert_int_equal(pulse_snapshot().waiting, follows);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_background_thread_counts_only_while_it_is_followed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
