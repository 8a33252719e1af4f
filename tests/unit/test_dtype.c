#include <math.h>

#include "runtime/device/cpu/base/thread_pool.h"
#include "runtime/device/dtype.h"
#include "tests/unit/unit.h"

static float widen(DType type, uint16_t bits) {
    float value;
    dtype_to_floats(&value, &bits, type, 1);
    return value;
}

static uint16_t narrow(DType type, float value) {
    uint16_t bits;
    dtype_from_floats(&bits, type, &value, 1);
    return bits;
}

static void knows_the_edges(void **state) {
    (void)state;
    assert_true(widen(DTYPE_F16, 0x3c00) == 1 && widen(DTYPE_F16, 0x8001) == -0x1p-24F);
    assert_true(widen(DTYPE_F16, 0x7bff) == 65504 && widen(DTYPE_BF16, 0xc040) == -3);
    assert_int_equal(narrow(DTYPE_F16, 65519), 0x7bff);
    assert_true(isinf(widen(DTYPE_F16, narrow(DTYPE_F16, 65520))));
    assert_true(isnan(widen(DTYPE_F16, narrow(DTYPE_F16, NAN))) && isnan(widen(DTYPE_BF16, narrow(DTYPE_BF16, NAN))));
}

static void rounds_every_value_to_nearest_even(void **state) {
    (void)state;
    for (DType type = DTYPE_BF16; type <= DTYPE_F16; type++)
        for (uint16_t bits = 0; isfinite(widen(type, bits + 1)); bits++) {
            float low = widen(type, bits), high = widen(type, bits + 1), middle = low + (high - low) / 2;
            assert_int_equal(narrow(type, -low), bits | 0x8000);
            assert_int_equal(narrow(type, nextafterf(middle, low)), bits);
            assert_int_equal(narrow(type, middle), bits + bits % 2);
            assert_int_equal(narrow(type, nextafterf(middle, high)), bits + 1);
        }
}

enum { HALF_SUBNORMALS = 1 << 10 };
static float widened[HALF_SUBNORMALS];

static void widen_subnormals(const void *context, Span span) {
    (void)context;
    for (int64_t bits = span.first; bits < span.end; bits++)
        widened[bits] = widen(DTYPE_F16, (uint16_t)(0x8000 | bits));
}

// Tasks take fp32's subnormals for zero. Those of fp16 are ordinary numbers in fp32, and common among weights.
static void keeps_subnormal_halves_in_a_task(void **state) {
    (void)state;
    Error error;
    ThreadPool *pool = thread_pool_open(1, 64, &error);
    assert_non_null(pool);
    thread_pool_run(pool, widen_subnormals, NULL, HALF_SUBNORMALS, 1);
    thread_pool_close(pool);
    for (int bits = 0; bits < HALF_SUBNORMALS; bits++)
        assert_true(widened[bits] == (float)bits * -0x1p-24F && signbit(widened[bits]));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(knows_the_edges),
                                       cmocka_unit_test(rounds_every_value_to_nearest_even),
                                       cmocka_unit_test(keeps_subnormal_halves_in_a_task)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
