#include "runtime/model/weights/fresh.h"

#include <math.h>

#include "runtime/common/base/random.h"

// Box and Muller's transform gives elements 2i and 2i + 1 together.
static void draw_normal(uint64_t key, float deviation, int64_t first, int64_t count, float *out) {
    for (int64_t index = first - first % 2; index < first + count; index += 2) {
        uint64_t bits = random_derive(key, (uint64_t)index);
        float radius = deviation * sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24F));
        float angle = (float)(bits & 0xffffff) * (float)(2 * M_PI * 0x1p-24), sine, cosine;
        sincosf(angle, &sine, &cosine);
        if (index >= first)
            out[index - first] = radius * cosine;
        if (index + 1 < first + count)
            out[index + 1 - first] = radius * sine;
    }
}

// From 0 up to 2.
static float draw_uniform(uint64_t key, int64_t index) {
    return (float)(random_derive(key, (uint64_t)index) >> 40) * 0x1p-23F;
}

static float sinusoid(int64_t position, int64_t column, int width) {
    double angle = (double)position / pow(10000, (double)(column - column % 2) / width);
    return (float)(column % 2 ? cos(angle) : sin(angle));
}

static float draw_other(const Tensor *tensor, uint64_t key, int64_t index) {
    if (tensor->start == START_SINUSOIDS)
        return sinusoid(index / tensor->columns, index % tensor->columns, tensor->columns);
    if (tensor->start == START_UNIFORM)
        return tensor->start_scale * (draw_uniform(key, index) - 1);
    if (tensor->start == START_LOG_RATE)
        return logf(0.01F + 7.995F * draw_uniform(key, index));
    return tensor->start == START_ONES;
}

void fresh_draw(const Layout *layout, const Tensor *tensor, uint64_t seed, int64_t first, int64_t count, float *out) {
    uint64_t key = random_derive(seed, RANDOM_WEIGHTS);
    for (const char *c = tensor->name; *c; c++)
        key = random_derive(key, (uint64_t)*c);
    if (tensor->start == START_NORMAL)
        draw_normal(key, tensor->start_scale, first, count, out);
    else
        for (int64_t i = 0; i < count; i++)
            out[i] = draw_other(tensor, key, first + i);

    int64_t padding = layout_padding_row(layout, tensor);
    if (padding != NO_TOKEN)
        for (int64_t i = max_i64(first, padding * tensor->columns);
             i < min_i64(first + count, (padding + 1) * tensor->columns); i++)
            out[i - first] = 0;
}
