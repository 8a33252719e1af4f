#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"
#include "runtime/device/cpu/base/thread_pool.h"
#include "tests/unit/unit.h"

enum { THREADS = 4, ITEMS = 50, COSTLY = 1 << 20 };

static int open_pool(void **state) {
    Error error;
    *state = thread_pool_open(THREADS, 256, &error);
    return *state == NULL;
}

static int close_pool(void **state) {
    thread_pool_close(*state);
    return 0;
}

static atomic_int visits[ITEMS];

static void visit(const void *context, Span span) {
    for (int64_t i = span.first; i < span.end; i++)
        visits[i] += *(const int *)context;
}

// Loops follow each other at once, so a helper often comes late to one that is over.
static void each_item_runs_once_in_its_own_loop(void **state) {
    for (int loop = 1; loop <= 5000; loop++) {
        int count = loop % ITEMS;
        thread_pool_run(*state, visit, &loop, count, 1 << (loop % 19));
        for (int i = 0; i < ITEMS; i++)
            assert_int_equal(atomic_exchange(&visits[i], 0), i < count ? loop : 0);
    }
}

static struct {
    atomic_int present, gave_up;
    void *scratch[THREADS];
} meeting;

static void meet(const void *context, Span span) {
    (void)context;
    meeting.scratch[span.first] = span.scratch;
    meeting.present++;
    for (double deadline = clock_monotonic() + 60; meeting.present < THREADS && !meeting.gave_up; sched_yield())
        meeting.gave_up += clock_monotonic() > deadline;
}

static void all_threads_work_at_once_with_their_own_scratch(void **state) {
    uint64_t work = pulse_snapshot().work;
    thread_pool_run(*state, meet, NULL, THREADS, COSTLY);
    assert_int_equal(meeting.gave_up, 0);
    assert_int_equal(pulse_snapshot().work - work, THREADS);
    for (int i = 0; i < THREADS; i++)
        for (int j = 0; j < i; j++)
            assert_ptr_not_equal(meeting.scratch[i], meeting.scratch[j]);
}

static void require_caller(const void *context, Span span) {
    assert_true(pthread_equal(pthread_self(), *(const pthread_t *)context));
    visits[0] = (int)(span.end - span.first);
}

static void small_work_stays_with_the_caller(void **state) {
    pthread_t caller = pthread_self();
    thread_pool_run(*state, require_caller, &caller, ITEMS, 1000);
    assert_int_equal(atomic_exchange(&visits[0], 0), ITEMS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_runs_once_in_its_own_loop),
        cmocka_unit_test(all_threads_work_at_once_with_their_own_scratch),
        cmocka_unit_test(small_work_stays_with_the_caller),
    };
    return cmocka_run_group_tests(tests, open_pool, close_pool);
}
