#include "runtime/model/layers/rope.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"

enum { ROWS_AT_ONCE = 1024 };

static void compute_row(const RopeConfig *rope, int row, float *angles) {
    bool is_long = rope->long_after > 0 && row >= rope->long_after;
    int position = is_long ? row - rope->long_after : row, pairs = rope->size / 2;
    for (int pair = 0; pair < pairs; pair++) {
        // The angle is rounded to fp32, as it was when the models were trained.
        float sine, cosine;
        sincosf((float)position * rope->frequencies[is_long][pair], &sine, &cosine);
        angles[pair] = cosine * rope->amplitude;
        angles[pairs + pair] = sine * rope->amplitude;
    }
}

bool rope_load_angles(const RopeConfig *rope, int positions, Backend *backend, float *table, Error *error) {
    size_t row_bytes = rope->size * sizeof(float);
    float *rows = malloc(ROWS_AT_ONCE * row_bytes);
    if (!rows)
        return fail_memory(error);
    for (int first = 0, total = rope_first_row(rope, positions) + positions; first < total; first += ROWS_AT_ONCE) {
        int count = (int)min_i64(ROWS_AT_ONCE, total - first);
        for (int i = 0; i < count; i++)
            compute_row(rope, first + i, rows + (int64_t)i * rope->size);
        backend->ops->upload(backend, table + (int64_t)first * rope->size, rows, count * row_bytes);
    }
    free(rows);
    return true;
}
