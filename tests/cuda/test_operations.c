// The operation cases on the emulated GPU, in every type and along every path that the back end can take.
#include <stdlib.h>

#include "tests/cuda/emulated.h"
#include "tests/ops/op_cases.h"

// Returns how many tensor-core instructions the cases ran.
static int64_t pass_cases(DType dtype, OpOptions options) {
    int64_t before = emulated_counts.tensor_core_instructions;
    Backend *backend = open_emulated(dtype, (Heads){0});
    assert_int_equal(backend->dtype, dtype);
    OpReport report = op_cases_run(backend, options);
    backend->ops->close(backend);
    assert_true(report.cases > 0);
    assert_int_equal(report.failures, 0);
    return emulated_counts.tensor_core_instructions - before;
}

static void fp32_passes(void **state) {
    (void)state;
    assert_int_equal(pass_cases(DTYPE_F32, (OpOptions){0}), 0);
}

static void fp16_passes(void **state) {
    (void)state;
    assert_true(pass_cases(DTYPE_F16, (OpOptions){0}) > 0);
}

// The large cases are the ones with many tiles and slices, which is the same code in every type.
static void bf16_passes_the_large_cases_too(void **state) {
    (void)state;
    assert_true(pass_cases(DTYPE_BF16, (OpOptions){.large = true}) > 0);
}

static void attention_fits_the_oldest_gpus(void **state) {
    (void)state;
    setenv("EMULATED_CAPABILITY", "75", true);
    assert_int_equal(pass_cases(DTYPE_F16, (OpOptions){.filter = "heads of 512"}), 0);
    assert_int_equal(pass_cases(DTYPE_F16, (OpOptions){.filter = "heads of 256"}), 0);
    assert_int_equal(pass_cases(DTYPE_F16, (OpOptions){.filter = "heads of 128"}), 0);
}

static void tensor_core_attention_fits_the_smallest_shared_memory(void **state) {
    (void)state;
    setenv("EMULATED_CAPABILITY", "86", true);
    assert_true(pass_cases(DTYPE_BF16, (OpOptions){.filter = "heads of 256"}) > 0);
    assert_true(pass_cases(DTYPE_BF16, (OpOptions){.filter = "heads of 128"}) > 0);
    assert_true(pass_cases(DTYPE_BF16, (OpOptions){.filter = "heads of 16"}) > 0);
}

static void products_pass_when_cublaslt_has_no_algorithm(void **state) {
    (void)state;
    setenv("EMULATED_FAULT", "no_algorithm", true);
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_F16; dtype++) {
        pass_cases(dtype, (OpOptions){.filter = "matmul"});
        assert_int_equal(notices.count, 1);
        assert_contains(notices.last, "cuBLASLt has no algorithm");
    }
}

static void a_shape_that_the_heuristic_calls_invalid_has_no_algorithm(void **state) {
    (void)state;
    pass_cases(DTYPE_F32, (OpOptions){.filter = "matmul 1x1x1 NN plain"});
    assert_contains(notices.last, "cuBLASLt has no algorithm for a 1 x 1 x 1 product");
}

static void an_error_that_sticks_is_named_and_ends_the_cases(void **state) {
    (void)state;
    setenv("EMULATED_FAULT", "cublas_execution", true);
    char text[500] = "";
    FILE *log = fmemopen(text, sizeof text, "w");
    Backend *backend = open_emulated(DTYPE_F32, (Heads){0});
    OpReport report = op_cases_run(backend, (OpOptions){.family = "matmul", .filter = "7x13x5", .log = log});
    backend->ops->close(backend);
    assert_contains(text, "FAILED fp32 matmul 7x13x5 NN plain: cuBLASLt could not multiply two matrices");
    fclose(log);
    assert_int_equal(report.failures, 1);
    assert_int_equal(report.not_run, 4 * 5 - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        emulated_test(fp32_passes),
        emulated_test(fp16_passes),
        emulated_test(bf16_passes_the_large_cases_too),
        emulated_test(attention_fits_the_oldest_gpus),
        emulated_test(tensor_core_attention_fits_the_smallest_shared_memory),
        emulated_test(products_pass_when_cublaslt_has_no_algorithm),
        emulated_test(a_shape_that_the_heuristic_calls_invalid_has_no_algorithm),
        emulated_test(an_error_that_sticks_is_named_and_ends_the_cases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
