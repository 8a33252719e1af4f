// Which elements dropout keeps. Every back end uses these functions, so masks are the same on all of them.
#pragma once

#include <stdint.h>

#include "runtime/common/base/random.h"

// Element (token, column) is kept if dropout_keeps(dropout_row(keys[token], site, 0), column, threshold), and then
// scaled by 1 / (1 - probability). In attention the row is the query token's, with its query head in place of the 0,
// and the column is the key's position in its example.
typedef struct {
    float probability;    // 0 turns dropout off, and `keys` may then be NULL
    uint32_t site;        // which layer, and which place in it
    const uint64_t *keys; // [tokens], made from the seed, step, example and position
} Dropout;

static inline HOST_AND_DEVICE uint64_t dropout_row(uint64_t token_key, uint32_t site, uint32_t head) {
    return random_derive(token_key, (uint64_t)site << 32 | head);
}

static inline HOST_AND_DEVICE uint32_t dropout_threshold(float probability) {
    return (uint32_t)(probability * 4294967296.0F);
}

static inline HOST_AND_DEVICE int dropout_keeps(uint64_t row, uint32_t column, uint32_t threshold) {
    return random_bits(row, column) >= threshold;
}
