// Expands stored values to fp32, a vector at a time. 4-bit ones get the bits that nf4_read gives.
#pragma once

#include "runtime/device/cpu/kernels/vector.h"
#include "runtime/device/storage.h"

// Only fp32 may have fewer than LANES left.
INLINE Vector load_stored(const char *row, int64_t at, int64_t count, DType type) {
    return type == DTYPE_F32    ? load_some((const float *)row + at, count)
           : type == DTYPE_BF16 ? load_bf16((const uint16_t *)row + at)
                                : load_f16((const uint16_t *)row + at);
}

// A 32-bit word has the codes of eight lanes: two in a byte, the first in the high half.
INLINE Integers load_codes(const uint8_t *pairs) {
    int32_t words[2] = {0};
    memcpy(words, pairs, LANES / 2);
    Integers lanes = lane_numbers(), in_first = lanes < 8;
    return ((in_first & words[0]) | (~in_first & words[1])) >> ((lanes & 7) ^ 1) * 4 & 15;
}

static void expand_nf4(const Nf4 *values, int64_t first, int64_t count, float *out) {
    const uint8_t *codes = values->codes;
    const float *book = values->book;
    int64_t at = first, end = first % LANES ? first : first + count / LANES * LANES;
    while (at < end) {
        Vector scale = splat(nf4_scale(values, at / NF4_BLOCK));
        do
            store(out + (at - first), look_up_16(book, load_codes(codes + at / 2)) * scale);
        while ((at += LANES) < end && at % NF4_BLOCK);
    }
    if (at < first + count)
        nf4_read(values, at, first + count - at, out + (at - first));
}
