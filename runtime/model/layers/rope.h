// The table that the rope operation reads. A row has a position's size / 2 cosines, then as many sines. The rows for
// long examples, if they have their own frequencies, come after the others.
#pragma once

#include "runtime/model/families/model_config.h"

// Where an example of this length has its first position.
static inline int rope_first_row(const RopeConfig *rope, int length) {
    return length > rope->long_after ? rope->long_after : 0;
}

// `positions` is the most that any example has.
static inline size_t rope_table_bytes(const RopeConfig *rope, int positions) {
    return sizeof(float) * ((size_t)rope_first_row(rope, positions) + positions) * rope->size;
}

bool rope_load_angles(const RopeConfig *rope, int positions, Backend *backend, float *table, Error *error);
