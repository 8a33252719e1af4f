// Takes the place of runtime/device/cpu/bf16.c: the same kernels, on portable vectors and the models.
#include "runtime/device/cpu/kernels/vector.h"
#include "tests/bf16/models.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define cpu_bf16_matmul __wrap_cpu_bf16_matmul
#define _tile_loadconfig model_configure_tiles
#define _tile_release model_release_tiles
#define _tile_zero model_zero_tile
#define _tile_loadd model_load_tile
#define _tile_stream_loadd model_load_tile
#define _tile_stored model_store_tile
#define _tile_dpbf16ps model_multiply_tiles
// NOLINTEND(bugprone-reserved-identifier)

// These touch only their arguments, and guarding those would take most of the tests' time.
#define ON_REGISTERS __attribute__((noinline, no_sanitize("address", "undefined"))) static

ON_REGISTERS Integers round_to_pairs(Vector first, Vector second) {
    Integers pairs;
    model_round_to_pairs((int32_t *)&pairs, (const float *)&first, (const float *)&second, LANES);
    return pairs;
}

ON_REGISTERS Vector add_pair_products(Vector sum, Integers a, Integers b) {
    model_add_pair_products((float *)&sum, (const int32_t *)&a, (const int32_t *)&b, LANES);
    return sum;
}

#include "runtime/device/cpu/bf16/product.h"
