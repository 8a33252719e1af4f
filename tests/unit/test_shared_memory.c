// The shared-memory collectives, between real processes.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/collectives/shared_memory.h"
#include "runtime/common/base/clock.h"
#include "runtime/common/base/pulse.h"
#include "runtime/device/cpu/cpu_backend.h"
#include "tests/unit/unit.h"

// cmocka's checks do not work in a child.
#define require(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition))

static Error error;

_Noreturn static void give_up(int line, const char *condition) {
    fprintf(stderr, "line %d: %s is false (%s)\n", line, condition, error.message);
    _exit(1);
}

static void run_ranks(int world, void (*body)(Collectives *)) {
    int descriptor = memfd_create("test", 0), passed = 0;
    pid_t children[SHARED_MEMORY_MOST_RANKS];
    for (int rank = 0; rank < world; rank++) {
        children[rank] = fork();
        assert_true(children[rank] >= 0);
        if (children[rank] > 0)
            continue;
        alarm(120);
        Backend *backend = cpu_backend_open(1, &error);
        require(backend);
        Collectives *group = shared_memory_open(descriptor, rank, world, backend, &error);
        require(group);
        body(group);
        group->ops->close(group);
        _exit(0);
    }
    for (int rank = 0, status; rank < world; rank++)
        passed += waitpid(children[rank], &status, 0) == children[rank] && status == 0;
    close(descriptor);
    assert_int_equal(passed, world);
}

// Whole numbers, so that sums are exact in any order.
static int term(int rank, int64_t index) {
    return (int)(index % 1009) * (rank + 1);
}

static int total(int world, int64_t index) {
    return (int)(index % 1009) * world * (world + 1) / 2;
}

static void exchange(Collectives *group, int64_t count) {
    int rank = group->rank, world = group->world;
    float *floats = calloc((size_t)(count * world + 1), sizeof *floats);
    double *doubles = calloc((size_t)count + 1, sizeof *doubles);
    require(floats && doubles);
    for (int64_t i = 0; i < count * world; i++)
        floats[i] = (float)term(rank, i);
    for (int64_t i = 0; i < count; i++)
        doubles[i] = term(rank, i);
    require(collectives_reduce_scatter(group, floats, count, &error));
    require(collectives_all_gather(group, floats, (size_t)count * sizeof *floats, &error));
    require(collectives_all_reduce(group, doubles, count, &error));
    for (int64_t i = 0; i < count * world; i++)
        require(floats[i] == (float)total(world, i));
    for (int64_t i = 0; i < count; i++)
        require(doubles[i] == total(world, i));
    free(floats);
    free(doubles);
}

static void exchange_small(Collectives *group) {
    for (int count = 0; count < (group->world < 10 ? 200 : 4); count++)
        exchange(group, count);
}

static void exchange_several_outboxes(Collectives *group) {
    exchange(group, 1100003);
}

static void results_are_exact(void **state) {
    (void)state;
    run_ranks(2, exchange_small);
    run_ranks(5, exchange_small);
    run_ranks(SHARED_MEMORY_MOST_RANKS, exchange_small);
    run_ranks(2, exchange_several_outboxes);
    run_ranks(3, exchange_several_outboxes);
}

static void add_in_rank_order(Collectives *group) {
    double value = (double[]){1, 1e30, -1e30, 2}[group->rank];
    require(collectives_all_reduce(group, &value, 1, &error));
    require(value == 2);
}

static void all_ranks_round_alike(void **state) {
    (void)state;
    run_ranks(4, add_in_rank_order);
}

static void require_mismatch(bool succeeded, const char *first, const char *second) {
    require(!succeeded && error.code == ERROR_COLLECTIVE_MISMATCH);
    require(strstr(error.message, first) && strstr(error.message, second));
}

static void differ_in_size(Collectives *group) {
    char data[64];
    require_mismatch(collectives_all_gather(group, data, group->rank == 2 ? 5 : 4, &error), "all_gather of 12 bytes",
                     "rank 2 called all_gather of 15 bytes");
    require_mismatch(collectives_all_gather(group, data, 4, &error), "12 bytes", "15 bytes");
}

// Rank 2 never comes, and the others do not wait for it.
static void differ_in_operation(Collectives *group) {
    double values[3] = {0};
    if (group->rank < 2)
        require_mismatch(group->rank ? collectives_all_reduce(group, values, 3, &error)
                                     : collectives_all_gather(group, values, sizeof *values, &error),
                         "rank 0 called all_gather of 24 bytes", "rank 1 called all_reduce of 24 bytes");
}

static void a_mismatch_fails_every_rank_and_names_two(void **state) {
    (void)state;
    run_ranks(3, differ_in_size);
    run_ranks(3, differ_in_operation);
}

static void write_and_read_shared(Collectives *group) {
    enum { STRIDE = 1 << 20 };
    char *memory = group->ops->share(group, (size_t)group->world * STRIDE, &error);
    require(memory);
    memory[group->rank * STRIDE] = (char)(group->rank + 1);
    exchange(group, 7);
    for (int rank = 0; rank < group->world; rank++)
        require(memory[rank * STRIDE] == rank + 1 && memory[rank * STRIDE + STRIDE - 1] == 0);
}

static void shared_memory_is_seen_by_all(void **state) {
    (void)state;
    run_ranks(3, write_and_read_shared);
}

static void *raise_flag_when_waiting(void *flag) {
    while (!pulse_snapshot().waiting)
        usleep(1000);
    __atomic_store_n((char *)flag, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

// Rank 1 comes only after rank 0's pulse has said that it waits, and then a good while later.
static void keep_rank_0_waiting(Collectives *group) {
    char *flag = group->ops->share(group, 1, &error);
    require(flag);
    pthread_t watcher;
    if (group->rank == 0) {
        require(pthread_create(&watcher, NULL, raise_flag_when_waiting, flag) == 0);
    } else {
        while (!__atomic_load_n(flag, __ATOMIC_SEQ_CST))
            usleep(1000);
        usleep(300000);
    }
    double before = clock_seconds(CLOCK_THREAD_CPUTIME_ID), value = 0;
    require(collectives_all_reduce(group, &value, 1, &error));
    require(clock_seconds(CLOCK_THREAD_CPUTIME_ID) - before < 0.05 && !pulse_snapshot().waiting);
}

static void a_waiting_rank_sleeps_and_says_so(void **state) {
    (void)state;
    run_ranks(2, keep_rank_0_waiting);
}

static void bad_arguments_are_refused(void **state) {
    (void)state;
    assert_null(shared_memory_open(-1, 0, 65, NULL, &error));
    assert_contains(error.message, "2 to 64 workers, not 65");
    assert_null(shared_memory_open(-1, 0, 2, NULL, &error));
    assert_contains(error.message, "shared memory");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_exact),
        cmocka_unit_test(all_ranks_round_alike),
        cmocka_unit_test(a_mismatch_fails_every_rank_and_names_two),
        cmocka_unit_test(shared_memory_is_seen_by_all),
        cmocka_unit_test(a_waiting_rank_sleeps_and_says_so),
        cmocka_unit_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
