// The kernels for bf16, their check and the choice between them, on modelled processors.
#include <stdlib.h>

#include "runtime/device/cpu/cpu_backend.h"
#include "tests/bf16/models.h"
#include "tests/unit/bf16_trials.h"
#include "tests/unit/unit.h"

static const ModelledProcessor XEON = {.amx = true, .avx512_bf16 = true}, ZEN = {.avx512_bf16 = true, .is_amd = true};

// The models are slow. These have several strips, blocks and rounds, and every way to read a packed matrix.
static const char *const LARGE_CASES[] = {"matmul 67x131x53", "matmul 13x811x45", "matmul 7x18x3101",
                                          "matmul packed, whole squares", NULL};

static void amx_passes(void **state) {
    (void)state;
    modelled_processor = XEON;
    assert_true(bf16_unit_enable(BF16_AMX));
    assert_bf16_products_pass(BF16_AMX, LARGE_CASES);
}

static void avx512_bf16_passes(void **state) {
    (void)state;
    modelled_processor = ZEN;
    assert_true(bf16_unit_enable(BF16_AVX512));
    assert_bf16_products_pass(BF16_AVX512, LARGE_CASES);
}

static void a_unit_that_fails_its_check_leaves_the_back_end_as_it_was(void **state) {
    (void)state;
    static const struct {
        ModelFlaw flaw;
        Bf16Unit unit;
        const char *reason;
    } cases[] = {{FLAW_TRUNCATES, BF16_AVX512, "off by 0.00"},
                 {FLAW_TRUNCATES, BF16_AMX, "off by 0.00"},
                 {FLAW_AMX_SWAPS, BF16_AMX, "off by 1"},
                 {FLAW_AMX_GIVES_NAN, BF16_AMX, "off by nan"}};
    Error error;
    Backend *backend = cpu_backend_open(2, &error);
    assert_ok(backend, &error);
    int64_t scratch_bytes = backend->scratch_bytes;
    modelled_processor = XEON;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Bf16Verdict verdict;
        modelled_processor.flaw = cases[i].flaw;
        assert_true(bf16_unit_enable(cases[i].unit));
        assert_ok(cpu_backend_try_bf16(backend, cases[i].unit, &verdict, &error), &error);
        assert_false(verdict.passed);
        assert_contains(verdict.reason, cases[i].reason);
        assert_string_equal(backend_precision(backend), "fp32");
        assert_int_equal(backend->scratch_bytes, scratch_bytes);
    }
    backend->ops->close(backend);
}

static void only_faster_units_are_chosen_unless_one_is_named(void **state) {
    (void)state;
    const struct {
        ModelledProcessor processor;
        const char *setting;
        Bf16Units wanted;
    } cases[] = {
        {XEON, "", {{BF16_AMX}, 1}},
        {ZEN, "", {{BF16_AVX512}, 1}},
        {{.amx = true, .avx512_bf16 = true, .is_amd = true}, "", {{BF16_AMX, BF16_AVX512}, 2}},
        {{.amx = true, .avx512_bf16 = true, .refuses_amx = true}, "", {.count = 0}},
        {{.avx512_bf16 = true}, "", {.count = 0}},
        {{.is_amd = true}, "", {.count = 0}},
        {XEON, "avx512", {{BF16_AVX512}, 1}},
        {XEON, "none", {.count = 0}},
    };
    Error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Bf16Units units = {0};
        modelled_processor = cases[i].processor;
        setenv("LOCKSTEP_CPU_BF16", cases[i].setting, 1);
        assert_ok(bf16_units_choose(&units, &error), &error);
        assert_memory_equal(&units, &cases[i].wanted, sizeof units);
    }
    modelled_processor = ZEN;
    setenv("LOCKSTEP_CPU_BF16", "amx", 1);
    assert_false(bf16_units_choose(&(Bf16Units){0}, &error));
    assert_contains(error.message, "no \"amx\" for bf16");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(amx_passes),
        cmocka_unit_test(avx512_bf16_passes),
        cmocka_unit_test(a_unit_that_fails_its_check_leaves_the_back_end_as_it_was),
        cmocka_unit_test(only_faster_units_are_chosen_unless_one_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
