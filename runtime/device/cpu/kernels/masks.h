// Dropout, a vector at a time.
#pragma once

#include "runtime/device/cpu/kernels/vector.h"
#include "runtime/device/dropout.h"

typedef struct {
    uint64_t row;
    uint32_t threshold; // 0 keeps everything
    float scale;
} Mask;

INLINE Mask mask_of(const Dropout *dropout, int64_t token, int head) {
    if (dropout->probability == 0)
        return (Mask){0};
    return (Mask){dropout_row(dropout->keys[token], dropout->site, (uint32_t)head),
                  dropout_threshold(dropout->probability), 1 / (1 - dropout->probability)};
}

// The compiler turns the loops below into vector code.

// The lanes are neighbouring columns of one row.
INLINE Vector drop_columns(Vector value, Mask mask, int column) {
    if (mask.threshold == 0)
        return value;
    float factors[LANES];
    for (int lane = 0; lane < LANES; lane++)
        factors[lane] = dropout_keeps(mask.row, (uint32_t)(column + lane), mask.threshold) ? mask.scale : 0;
    return value * load(factors);
}

// The lanes are one column of several rows; `mask` gives only the threshold and scale.
INLINE Vector dropout_factors(const uint64_t rows[LANES], Mask mask, int column) {
    float factors[LANES];
    for (int lane = 0; lane < LANES; lane++)
        factors[lane] = dropout_keeps(rows[lane], (uint32_t)column, mask.threshold) ? mask.scale : 0;
    return load(factors);
}
