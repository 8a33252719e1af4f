#include "runtime/generate/draw.h"

#include <math.h>
#include <stdbool.h>

#include "runtime/common/base/random.h"

// A candidate's weight is its probability over that of the likeliest. Returns their sum.
static double weigh(double temperature, const float *logits, int count, DrawCandidate *candidates) {
    float peak = logits[0];
    for (int id = 1; id < count; id++)
        peak = logits[id] > peak ? logits[id] : peak;
    double total = 0;
    for (int id = 0; id < count; id++) {
        candidates[id] = (DrawCandidate){expf((float)((logits[id] - peak) / temperature)), id};
        total += candidates[id].weight;
    }
    return total;
}

static bool is_likelier(DrawCandidate a, DrawCandidate b) {
    return a.weight > b.weight || (a.weight == b.weight && a.id < b.id);
}

static void swap(DrawCandidate *a, DrawCandidate *b) {
    DrawCandidate held = *a;
    *a = *b;
    *b = held;
}

// Moves the fewest likeliest candidates that have the weight to the front, and counts them. It is a quickselect, since
// sorting a vocabulary would take as long as a small model's pass.
static int keep_likeliest(DrawCandidate *candidates, int count, double weight) {
    int kept = 0, end = count; // those from `end` on are left out
    while (kept < end) {
        swap(&candidates[kept + (int)(random_bits((uint64_t)kept, (uint32_t)end) % (uint32_t)(end - kept))],
             &candidates[end - 1]);
        DrawCandidate pivot = candidates[end - 1];
        int place = kept;
        double before = 0;
        for (int i = kept; i < end - 1; i++)
            if (is_likelier(candidates[i], pivot)) {
                before += candidates[i].weight;
                swap(&candidates[i], &candidates[place++]);
            }
        swap(&candidates[place], &candidates[end - 1]);
        if (place > 0 && before >= weight) {
            end = place;
        } else {
            weight -= before + pivot.weight;
            kept = place + 1;
        }
    }
    return kept;
}

// Each candidate arrives after an exponential time with its weight as the rate, and the first one wins. Unlike a walk
// along the summed weights, this lets rounding change a draw only where two all but tie.
static int32_t race(uint64_t key, const DrawCandidate *candidates, int count) {
    int32_t winner = candidates->id;
    double earliest = INFINITY;
    for (const DrawCandidate *one = candidates; one < candidates + count; one++) {
        double uniform = ((double)(random_derive(key, (uint64_t)one->id) >> 12) + 0.5) * 0x1p-52;
        if (uniform >= earliest * one->weight) // the time is later still, so most need no logarithm
            continue;
        double time = -log1p(-uniform) / one->weight;
        if (time < earliest) {
            earliest = time;
            winner = one->id;
        }
    }
    return winner;
}

int32_t draw_token(DrawSettings settings, int position, const float *logits, int count, DrawCandidate *scratch) {
    double total = weigh(settings.temperature, logits, count, scratch);
    int kept = settings.top_p < 1 ? keep_likeliest(scratch, count, settings.top_p * total) : count;
    return race(random_derive(random_derive(settings.seed, 0), (uint64_t)position), scratch, kept);
}
