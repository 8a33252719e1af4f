#include "runtime/model/layers/rope.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"

enum { POSITIONS_AT_ONCE = 1024 };

static float frequency_of_pair(const RopeConfig *rope, int pair) {
    float frequency = 1 / powf((float)rope->theta, (float)(2 * pair) / (float)rope->size);
    if (!rope->llama3)
        return frequency / (float)rope->factor;
    // Long waves are stretched, short ones are kept, and those between are blended.
    double waves_in_context = rope->original_context * frequency / (2 * M_PI);
    double kept =
        (waves_in_context - rope->low_frequency_factor) / (rope->high_frequency_factor - rope->low_frequency_factor);
    kept = fmin(1, fmax(0, kept));
    return (float)(frequency * (kept + (1 - kept) / rope->factor));
}

static void compute_angles(const RopeConfig *rope, int first_position, int positions, float *rows) {
    int size = rope->size;
    for (int pair = 0; pair < size / 2; pair++) {
        float frequency = frequency_of_pair(rope, pair);
        for (int i = 0; i < positions; i++) {
            float *row = rows + (int64_t)i * size;
            // The angle is rounded to fp32, as it was when the models were trained.
            sincosf((float)(first_position + i) * frequency, &row[size / 2 + pair], &row[pair]);
        }
    }
}

bool rope_load_angles(const RopeConfig *rope, int positions, Backend *backend, float *table, Error *error) {
    size_t row_bytes = rope->size * sizeof(float);
    float *rows = malloc(POSITIONS_AT_ONCE * row_bytes);
    if (!rows)
        return fail_memory(error);
    for (int first = 0; first < positions; first += POSITIONS_AT_ONCE) {
        int count = (int)min_i64(POSITIONS_AT_ONCE, positions - first);
        compute_angles(rope, first, count, rows);
        backend->ops->upload(backend, table + (int64_t)first * rope->size, rows, count * row_bytes);
    }
    free(rows);
    return true;
}
