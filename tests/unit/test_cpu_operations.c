// The operation cases on the CPU, for each instruction set.
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cpu/cpu_backend.h"
#include "tests/ops/op_cases.h"
#include "tests/unit/bf16_trials.h"
#include "tests/unit/unit.h"

static Backend *open_cpu(CpuOptions options) {
    Error error;
    Backend *backend = cpu_backend_open_with(options, &error);
    assert_ok(backend, &error);
    return backend;
}

static uint64_t passing_digest(CpuOptions cpu, OpOptions cases) {
    Backend *backend = open_cpu(cpu);
    OpReport report = op_cases_run(backend, cases);
    backend->ops->close(backend);
    assert_true(report.cases > 0);
    assert_int_equal(report.failures, 0);
    return report.digest;
}

static void threads_do_not_change_a_bit(void **state) {
    (void)state;
    assert_int_equal(passing_digest((CpuOptions){.threads = 1}, (OpOptions){.large = true}),
                     passing_digest((CpuOptions){.threads = 7}, (OpOptions){.large = true}));
}

// The test above gives the best kernels every large case. Only products are cut differently by the others.
static void check_kernels(const char *kernels) {
    if (!cpu_has_kernels(kernels)) {
        print_message("this processor cannot run the %s kernels\n", kernels);
        skip();
    }
    passing_digest((CpuOptions){.threads = 2, .kernels = kernels}, (OpOptions){0});
    passing_digest((CpuOptions){.threads = 2, .kernels = kernels}, (OpOptions){.filter = "matmul", .large = true});
}

static void avx512_kernels_pass(void **state) {
    (void)state;
    check_kernels("avx512");
}

static void avx2_kernels_pass(void **state) {
    (void)state;
    check_kernels("avx2");
}

static void portable_kernels_pass(void **state) {
    (void)state;
    check_kernels("portable");
}

static void check_bf16(Bf16Unit unit) {
    if (!bf16_unit_enable(unit)) {
        print_message("this processor cannot run %s, which is tested only over its model\n", bf16_unit_name(unit));
        skip();
    }
    assert_bf16_products_pass(unit, (const char *[]){"matmul", NULL});
}

static void amx_passes(void **state) {
    (void)state;
    check_bf16(BF16_AMX);
}

static void avx512_bf16_passes(void **state) {
    (void)state;
    check_bf16(BF16_AVX512);
}

static void unknown_kernels_are_refused_by_name(void **state) {
    (void)state;
    Error error;
    setenv("LOCKSTEP_CPU_KERNELS", "sse9", 1);
    assert_null(cpu_backend_open(1, &error));
    unsetenv("LOCKSTEP_CPU_KERNELS");
    assert_contains(error.message, "no \"sse9\" kernels");
}

static void memory_is_zeroed_and_aligned(void **state) {
    (void)state;
    Backend *backend = open_cpu((CpuOptions){.threads = 2});
    assert_null(backend->ops->allocate(backend, (size_t)1 << 60));
    for (size_t bytes = 5; bytes < 1 << 23; bytes *= 16) {
        char *memory = backend->ops->allocate(backend, bytes), *zeros = calloc(bytes, 1);
        assert_int_equal((uintptr_t)memory % 256, 0);
        assert_int_equal(memcmp(memory, zeros, bytes), 0);
        memset(memory, 1, bytes);
        backend->ops->copy(backend, memory, zeros, bytes - 1);
        assert_int_equal(memcmp(memory, zeros, bytes - 1), 0);
        assert_int_equal(memory[bytes - 1], 1);
        backend->ops->release(backend, memory, bytes);
        free(zeros);
    }
    backend->ops->close(backend);
}

static const BackendOps *sound;

static void scales_a_little_wrong(Backend *backend, const Matmul *op) {
    Matmul wrong = *op;
    wrong.alpha *= 1.0001F;
    sound->matmul(backend, &wrong);
}

static void writes_past_its_output(Backend *backend, const Matmul *op) {
    sound->matmul(backend, op);
    ((float *)op->out)[op->m * op->n] = 0;
}

static void changes_its_input(Backend *backend, const Matmul *op) {
    sound->matmul(backend, op);
    *(float *)op->a = 0;
}

static void reads_its_output(Backend *backend, const Matmul *op) {
    Matmul wrong = *op;
    wrong.accumulate = true;
    sound->matmul(backend, &wrong);
}

static void varies_in_the_last_bit(Backend *backend, const Matmul *op) {
    static unsigned calls;
    sound->matmul(backend, op);
    *(unsigned char *)op->out ^= calls++ & 1;
}

static void the_cases_notice_faults(void **state) {
    (void)state;
    static const struct {
        void (*matmul)(Backend *, const Matmul *);
        const char *complaint;
    } faults[] = {{scales_a_little_wrong, " within "},
                  {writes_past_its_output, "wrote after out"},
                  {changes_its_input, "a[0] changed"},
                  {reads_its_output, "nan"},
                  {varies_in_the_last_bit, "gave other bits"}};
    Backend *backend = open_cpu((CpuOptions){.threads = 1});
    sound = backend->ops;
    BackendOps faulty = *sound;
    backend->ops = &faulty;
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        char text[500] = "";
        FILE *log = fmemopen(text, sizeof text, "w");
        faulty.matmul = faults[i].matmul;
        OpReport report = op_cases_run(backend, (OpOptions){.filter = "matmul 7x13x5 NN plain", .log = log});
        fclose(log);
        assert_int_equal(report.failures, 1);
        assert_contains(text, faults[i].complaint);
    }
    sound->close(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(avx512_kernels_pass),
        cmocka_unit_test(avx2_kernels_pass),
        cmocka_unit_test(portable_kernels_pass),
        cmocka_unit_test(amx_passes),
        cmocka_unit_test(avx512_bf16_passes),
        cmocka_unit_test(threads_do_not_change_a_bit),
        cmocka_unit_test(unknown_kernels_are_refused_by_name),
        cmocka_unit_test(memory_is_zeroed_and_aligned),
        cmocka_unit_test(the_cases_notice_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
