// A linear module with an adapter, in a 16-bit type.
#include "runtime/model/layers/linear.h"
#include "tests/cuda/emulated.h"

// Places in one buffer, far enough apart to be aligned.
enum { WEIGHT = 0, BIAS = 16, LORA_A = 32, LORA_B = 48, INPUT = 64, LOW_RANK = 80, OUT = 96, ELEMENTS = 112 };

// Two modules give 1 + 3/8 of the spacing of bf16 there, which rounds down. An adapter adds 2/8 to the second.
static void an_adapter_is_not_lost_to_the_rounding_of_its_base(void **state) {
    (void)state;
    const float eighth = 0x1p-7F / 8;
    float values[ELEMENTS] = {[WEIGHT] = 3 * eighth, 3 * eighth,  [BIAS] = 1, 1, [LORA_A] = 1,
                              [LORA_B] = 2 * eighth, [INPUT] = 1, [OUT] = 99, 99};
    uint16_t bits[ELEMENTS];
    dtype_from_floats(bits, DTYPE_BF16, values, ELEMENTS);
    Backend *backend = open_emulated(DTYPE_BF16, (Heads){0});
    uint16_t *memory = backend->ops->allocate(backend, sizeof bits);
    assert_non_null(memory);
    backend->ops->upload(backend, memory, bits, sizeof bits);

    Tensor lora_a = {.columns = 1, .byte_offset = LORA_A * sizeof *bits};
    Tensor lora_b = {.columns = 1, .byte_offset = LORA_B * sizeof *bits};
    Tensor first = {.storage = STORAGE_BF16, .columns = 1, .byte_offset = WEIGHT * sizeof *bits};
    Tensor second = {.storage = STORAGE_BF16, .columns = 1, .lora_a = &lora_a, .lora_b = &lora_b};
    Linear linear = {.weight = &first,
                     .bias = &(Tensor){.byte_offset = BIAS * sizeof *bits},
                     .inputs = 1,
                     .outputs = 2,
                     .input = 1,
                     .module_count = 2,
                     .modules = {{&first, .outputs = 1}, {&second, .first_output = 1, .outputs = 1, .low_rank = 2}}};
    Pass pass = {.backend = backend,
                 .layout = &(Layout){.lora_rank = 1, .lora_scale = 1},
                 .weights = &(Weights){.frozen = (char *)memory},
                 .activations = &(Activations){.buffers = {NULL, memory + INPUT, memory + LOW_RANK}},
                 .batch.tokens = 1};
    linear_forward(&pass, &linear, memory + OUT);

    Error error;
    assert_ok(backend->ops->download(backend, bits, memory, sizeof bits, &error), &error);
    dtype_to_floats(values, bits, DTYPE_BF16, ELEMENTS);
    assert_near(values[OUT], 1, 0);
    assert_near(values[OUT + 1], 1 + 8 * eighth, 0);
    backend->ops->release(backend, memory, sizeof bits);
    backend->ops->close(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {emulated_test(an_adapter_is_not_lost_to_the_rounding_of_its_base)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
