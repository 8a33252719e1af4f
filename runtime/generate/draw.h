// Draws a token from a row of logits, on the host.
#pragma once

#include <stdint.h>

typedef struct {
    double temperature; // 0 takes the likeliest token
    double top_p;       // keeps the fewest likeliest tokens that have this much probability; 0 keeps one
    uint64_t seed;
} DrawSettings;

typedef struct {
    float weight;
    int32_t id;
} DrawCandidate;

// For finite logits and a temperature above 0. `position` is the new token's: with the seed, it is all that the chance
// depends on. `scratch` has room for `count`.
int32_t draw_token(DrawSettings settings, int position, const float *logits, int count, DrawCandidate *scratch);
