// Cross-entropy, with the gradient written over the logits while their row is still in the cache.
#pragma once

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/vector.h"

INLINE Vector load_logits(const float *logits, int64_t count) {
    return keep_some(load_some(logits, count), count, -INFINITY);
}

// Passes over NaNs.
static float largest_logit(const float *logits, int count) {
    Vector peak = splat(-INFINITY);
    for (int i = 0; i < count; i += LANES)
        peak = larger(load_logits(logits + i, count - i), peak);
    return largest_lane(peak);
}

static int first_logit_of(const float *logits, int count, float value) {
    for (int i = 0; i < count; i++)
        if (logits[i] == value)
            return i;
    return 0;
}

// Short runs are summed in fp32 and the runs in double, so that a long tail of small terms is not rounded away.
static double sum_exponentials(float *logits, int count, float peak, bool overwrite) {
    enum { RUN = 16 * LANES };
    double total = 0;
    for (int first = 0; first < count; first += RUN) {
        Vector sum = splat(0);
        for (int i = first; i < min_i64(first + RUN, count); i += LANES) {
            Vector term = exponential(load_logits(logits + i, count - i) - peak);
            sum += term;
            if (overwrite)
                store_some(logits + i, term, count - i);
        }
        total += sum_lanes(sum);
    }
    return total;
}

static void cross_entropy_rows(const void *context, Span span) {
    const CrossEntropy *op = context;
    int count = op->vocabulary;
    for (int64_t row = span.first; row < span.end; row++) {
        float *logits = (float *)op->logits + row * op->stride;
        float peak = largest_logit(logits, count), wanted = logits[op->labels[row]];
        if (op->predicted)
            op->predicted[row] = first_logit_of(logits, count, peak);
        double total = sum_exponentials(logits, count, peak, op->backward);
        op->losses[row] = (float)(log(total) + ((double)peak - wanted));
        if (!op->backward)
            continue;
        float factor = (float)(op->scale / total);
        for (int i = 0; i < count; i += LANES)
            store_some(logits + i, load_some(logits + i, count - i) * factor, count - i);
        logits[op->labels[row]] -= op->scale;
        memset(logits + count, 0, (size_t)(op->stride - count) * sizeof *logits);
    }
}

static void cross_entropy(Backend *backend, const CrossEntropy *op) {
    cpu_run(backend, cross_entropy_rows, op, op->rows, 2 * (int64_t)op->vocabulary);
}
