#include "tests/unit/bf16_trials.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/common/base/random.h"
#include "runtime/device/cpu/cpu_backend.h"
#include "tests/ops/op_cases.h"
#include "tests/unit/unit.h"

static Backend *open_on(Bf16Unit unit, int threads) {
    Error error;
    Bf16Verdict verdict;
    Backend *backend = cpu_backend_open(threads, &error);
    assert_ok(backend && cpu_backend_try_bf16(backend, unit, &verdict, &error), &error);
    assert_string_equal(verdict.reason, "");
    assert_string_equal(backend_precision(backend), "bf16");
    return backend;
}

static float *whole_numbers(uint32_t count, uint64_t key) {
    float *values = malloc(count * sizeof *values);
    for (uint32_t i = 0; i < count; i++)
        values[i] = (float)(random_bits(random_derive(0, key), i) % 15) - 7;
    return values;
}

// More rows of `a` than threads share at once. Small whole numbers leave nothing to round.
static void assert_many_rounds_are_exact(Backend *backend) {
    enum { M = 1060, K = 1000 };
    float *a = whole_numbers(M * K, 1), *b = whole_numbers(K, 2), bias = 3, out[M];
    for (int transposed = 0; transposed < 2; transposed++) {
        backend->ops->matmul(backend, &(Matmul){out, a, b, &bias, M, 1, K, .out_stride = 1, .b_stride = 1, .alpha = 2,
                                                .a_stride = transposed ? M : K, .transpose_a = transposed});
        for (int row = 0; row < M; row++) {
            float wanted = bias;
            for (int i = 0; i < K; i++)
                wanted += 2 * a[transposed ? i * M + row : row * K + i] * b[i];
            assert_true(out[row] == wanted);
        }
    }
    free(a);
    free(b);
}

// A loss that is not finite must show, and only in its own row, whatever earlier products left in the packed memory.
static void assert_edge_values_round(Backend *backend) {
    const float given[] = {INFINITY, NAN, 0x1.ffp127F, 0x1p-130F, 0x1.01p0F, 0x1.03p0F, -0x1.0102p0F}, one = 1;
    const float wanted[] = {INFINITY, NAN, INFINITY, 0, 1, 0x1.04p0F, -0x1.02p0F};
    float out[COUNT_OF(given)];
    backend->ops->matmul(backend, &(Matmul){out, given, &one, .m = COUNT_OF(given), .n = 1, .k = 1, .out_stride = 1,
                                            .a_stride = 1, .b_stride = 1, .alpha = 1});
    for (size_t i = 0; i < COUNT_OF(given); i++)
        assert_true(isnan(wanted[i]) ? isnan(out[i]) : out[i] == wanted[i]);
}

// The blocks differ with the number of threads, and the depth takes two rounds.
static void assert_same_bits(Backend *one, Backend *several) {
    enum { M = 70, N = 40, K = 1030 };
    float *a = whole_numbers(M * K, 4), *b = whole_numbers(K * N, 5), *out = malloc(sizeof(float[2][M * N]));
    for (int i = 0; i < M * K; i++)
        a[i] /= (float)(1 + i % 1000);
    Matmul op = {out, a, b, NULL, M, N, K, .out_stride = N, .a_stride = K, .b_stride = N, .alpha = 1};
    one->ops->matmul(one, &op);
    op.out = out + M * N;
    several->ops->matmul(several, &op);
    assert_memory_equal(out, op.out, sizeof(float[M * N]));
    free(a);
    free(b);
    free(out);
}

static void assert_cases_pass(Backend *backend, OpOptions options) {
    OpReport report = op_cases_run(backend, options);
    assert_true(report.cases > 0);
    assert_int_equal(report.failures, 0);
}

void assert_bf16_products_pass(Bf16Unit unit, const char *const *large_cases) {
    Backend *one = open_on(unit, 1), *several = open_on(unit, 5);
    assert_many_rounds_are_exact(several);
    assert_edge_values_round(several);
    assert_same_bits(one, several);
    assert_cases_pass(one, (OpOptions){.filter = "matmul"});
    for (; *large_cases; large_cases++)
        assert_cases_pass(several, (OpOptions){.filter = *large_cases, .large = true});
    one->ops->close(one);
    several->ops->close(several);
}
