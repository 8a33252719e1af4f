#include "jobs/queue/schedule.h"
#include "runtime/common/base/random.h"
#include "tests/unit/unit.h"

static Ticket wants(int64_t job, int workers) {
    return (Ticket){.job = job, .device = WANTS_CUDA, .workers = workers};
}

static void hold(Fleet *fleet, GpuSet gpus, Ticket holder) {
    fleet->held |= gpus;
    for (int place = 0; place < gpu_count(gpus); place++)
        fleet->holders[gpu_at(gpus, place)] = holder;
}

static void gives_all_gpus_or_none(void **state) {
    (void)state;
    Fleet fleet = {.known = true, .present = 0xf, .unusable = 0x2};
    Ticket four = wants(1, 4), two = wants(1, 2), every = wants(1, 0);
    assert_null(schedule_gpus(&four, 1, &fleet).ticket);
    assert_null(schedule_gpus(&every, 1, &fleet).ticket);
    assert_int_equal(schedule_gpus(&two, 1, &fleet).gpus, 0x5);
    two.gpus = 0xc;
    assert_int_equal(schedule_gpus(&two, 1, &fleet).gpus, 0xc);
    fleet = (Fleet){.known = true, .present = ~(GpuSet)0};
    assert_int_equal(schedule_gpus(&every, 1, &fleet).gpus, fleet.present);
}

static void orders_by_priority_then_age(void **state) {
    (void)state;
    Ticket old = wants(1, 1), young = wants(2, 1);
    assert_true(ticket_precedes(&old, &young));
    young.priority = 1;
    assert_true(ticket_precedes(&young, &old));
    assert_false(ticket_precedes(&young, &young));
}

static void small_jobs_fill_in_until_only_they_are_in_the_way(void **state) {
    (void)state;
    Ticket queue[] = {wants(2, 4), wants(4, 1)};
    Fleet fleet = {.known = true, .present = 0xf};
    hold(&fleet, 0x3, wants(1, 2));
    hold(&fleet, 0x4, wants(3, 1));
    Grant grant = schedule_gpus(queue, 2, &fleet);
    assert_ptr_equal(grant.ticket, &queue[1]);
    assert_int_equal(grant.gpus, 0x8);
    fleet.held = 0x4; // job 1 has ended
    assert_null(schedule_gpus(queue, 2, &fleet).ticket);
    fleet.unusable = 0x1; // another program keeps the large job waiting anyway
    assert_ptr_equal(schedule_gpus(queue, 2, &fleet).ticket, &queue[1]);
}

static void keeps_only_the_gpus_that_a_job_picked(void **state) {
    (void)state;
    Ticket queue[] = {wants(1, 2), wants(3, 1)};
    queue[0].gpus = 0x3;
    Fleet fleet = {.known = true, .present = 0x7};
    hold(&fleet, 0x2, wants(2, 1));
    assert_int_equal(schedule_gpus(queue, 2, &fleet).gpus, 0x4);
}

// One-GPU jobs of up to LONGEST ticks arrive without end behind one that needs every GPU.
static void an_endless_stream_of_small_jobs_starves_no_one(void **state) {
    (void)state;
    enum { GPUS = 8, LONGEST = 20 };
    for (uint64_t seed = 0; seed < 50; seed++) {
        Fleet fleet = {.known = true, .present = (1 << GPUS) - 1};
        Ticket queue[] = {wants(2, GPUS), wants(3, 1)};
        int ends[GPUS] = {LONGEST}, tick = 0;
        hold(&fleet, 0x1, wants(1, 1));
        for (Grant grant; (grant = schedule_gpus(queue, 2, &fleet)).ticket != queue && tick <= 2 * LONGEST;) {
            if (grant.ticket) {
                hold(&fleet, grant.gpus, queue[1]);
                ends[gpu_at(grant.gpus, 0)] = tick + 1 + (int)(random_derive(seed, queue[1].job++) % LONGEST);
                continue;
            }
            tick++;
            for (int gpu = 0; gpu < GPUS; gpu++)
                fleet.held &= ends[gpu] <= tick ? ~gpu_bit(gpu) : fleet.present;
        }
        assert_in_range(tick, LONGEST, 2 * LONGEST);
        assert_true(queue[1].job >= 3 + GPUS - 1);
    }
}

static void refuses_what_could_never_run(void **state) {
    (void)state;
    static const struct {
        Ticket ticket;
        GpuSet present;
        const char *param;
    } CASES[] = {
        {{.device = WANTS_CUDA}, 0, "device"},
        {{.device = WANTS_CUDA, .workers = 3}, 0x3, "workers"},
        {{.device = WANTS_ANY_DEVICE, .workers = 3}, 0x3, "workers"},
        {{.device = WANTS_CUDA, .gpus = 0x5}, 0x3, "devices"},
        {{.device = WANTS_ANY_DEVICE, .workers = 65}, 0, "workers"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        assert_false(schedule_admits(&CASES[i].ticket, &(Fleet){.known = true, .present = CASES[i].present}, &error));
        assert_int_equal(error.code, ERROR_INVALID_SPEC);
        assert_string_equal(error.param, CASES[i].param);
        assert_true(schedule_admits(&CASES[i].ticket, &(Fleet){.known = false}, &error));
    }
}

static void any_device_means_every_gpu_or_one_cpu_worker(void **state) {
    (void)state;
    Ticket any = {.device = WANTS_ANY_DEVICE};
    Fleet none = {.known = true}, three = {.known = true, .present = 0x7}, unknown = {0};
    assert_int_equal(schedule_lane(&any, &none), LANE_CPU);
    assert_int_equal(schedule_workers(&any, &none), 1);
    assert_int_equal(schedule_lane(&any, &three), LANE_GPU);
    assert_int_equal(schedule_workers(&any, &three), 3);
    assert_int_equal(schedule_lane(&any, &unknown), LANE_GPU);
    assert_null(schedule_gpus(&any, 1, &unknown).ticket);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gives_all_gpus_or_none),
        cmocka_unit_test(orders_by_priority_then_age),
        cmocka_unit_test(small_jobs_fill_in_until_only_they_are_in_the_way),
        cmocka_unit_test(keeps_only_the_gpus_that_a_job_picked),
        cmocka_unit_test(an_endless_stream_of_small_jobs_starves_no_one),
        cmocka_unit_test(refuses_what_could_never_run),
        cmocka_unit_test(any_device_means_every_gpu_or_one_cpu_worker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
