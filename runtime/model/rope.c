#include "runtime/model/rope.h"

#include <math.h>

static float frequency_of_pair(const RopeConfig *rope, int size, int pair) {
    float frequency = 1 / powf((float)rope->theta, (float)(2 * pair) / (float)size);
    if (!rope->llama3)
        return frequency / (float)rope->factor;
    // Long waves are stretched, short ones are kept, and those between are blended.
    double waves_in_context = rope->original_context * frequency / (2 * M_PI);
    double kept =
        (waves_in_context - rope->low_frequency_factor) / (rope->high_frequency_factor - rope->low_frequency_factor);
    kept = fmin(1, fmax(0, kept));
    return (float)(frequency * (kept + (1 - kept) / rope->factor));
}

void rope_angles(const RopeConfig *rope, int size, int first_position, int positions, float *rows) {
    for (int pair = 0; pair < size / 2; pair++) {
        float frequency = frequency_of_pair(rope, size, pair);
        for (int i = 0; i < positions; i++) {
            float *row = rows + (int64_t)i * size;
            // The angle is rounded to fp32, as it was when the models were trained.
            sincosf((float)(first_position + i) * frequency, &row[size / 2 + pair], &row[pair]);
        }
    }
}
