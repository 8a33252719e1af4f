// Cross-entropy, with the gradient written over the logits while their row is still in the cache.
#pragma once

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cpu/kernels/activation.h"

INLINE Vector load_logits(const float *logits, int64_t count) {
    return keep_some(load_some(logits, count), count, -INFINITY);
}

INLINE ActivatedVector soft_cap(Vector logits, float cap) {
    ActivatedVector unit = tanh_of(logits * (1 / cap));
    return (ActivatedVector){unit.value * cap, unit.slope};
}

INLINE Vector capped(Vector logits, float cap) {
    return cap > 0 ? soft_cap(logits, cap).value : logits;
}

// Passes over NaNs.
static float largest_logit(const float *logits, int count) {
    Vector peak = splat(-INFINITY);
    for (int i = 0; i < count; i += LANES)
        peak = larger(load_logits(logits + i, count - i), peak);
    return largest_lane(peak);
}

static int first_logit_of(const float *logits, int count, float value) {
    int i = 0;
    while (i + LANES <= count && !any_lane(load(logits + i) == value))
        i += LANES;
    for (; i < count; i++)
        if (logits[i] == value)
            return i;
    return 0;
}

// Short runs are summed in fp32 and the runs in double, so that a long tail of small terms is not rounded away.
static double sum_exponentials(float *logits, int count, float cap, float peak, bool overwrite) {
    enum { RUN = 16 * LANES };
    double total = 0;
    for (int first = 0; first < count; first += RUN) {
        Vector sum = splat(0);
        for (int i = first; i < min_i64(first + RUN, count); i += LANES) {
            Vector term =
                exponential(keep_some(capped(load_some(logits + i, count - i), cap), count - i, -INFINITY) - peak);
            sum += term;
            if (overwrite)
                store_some(logits + i, term, count - i);
        }
        total += sum_lanes(sum);
    }
    return total;
}

static double mean_logit(const float *logits, int count, float cap) {
    double total = 0;
    for (int i = 0; i < count; i += LANES)
        total += sum_lanes(keep_some(capped(load_some(logits + i, count - i), cap), count - i, 0));
    return total / count;
}

// A logit's gradient is `factor` times its exponential, less `everywhere`, and less `at_label` there.
typedef struct {
    int label;
    float factor, everywhere, at_label;
} LogitSlopes;

static void differentiate_exponentials(float *exponentials, int count, LogitSlopes slopes) {
    for (int i = 0; i < count; i += LANES)
        store_some(exponentials + i, load_some(exponentials + i, count - i) * slopes.factor - slopes.everywhere,
                   count - i);
    exponentials[slopes.label] -= slopes.at_label;
}

// The same, times the cap's slope. That needs the logits themselves, so the exponentials are taken again.
static void differentiate_capped(float *logits, int count, LogitSlopes slopes, float cap, float peak) {
    for (int i = 0; i < count; i += LANES) {
        ActivatedVector logit = soft_cap(load_some(logits + i, count - i), cap);
        Vector target =
            choose(lane_numbers() == slopes.label - i, splat(slopes.at_label), splat(0)) + slopes.everywhere;
        store_some(logits + i, (exponential(logit.value - peak) * slopes.factor - target) * logit.slope, count - i);
    }
}

static void cross_entropy_rows(const void *context, Span span) {
    const CrossEntropy *op = context;
    int count = op->vocabulary;
    for (int64_t row = span.first; row < span.end; row++) {
        float *logits = (float *)op->logits + row * op->stride;
        int label = op->labels[row];
        float largest = largest_logit(logits, count);
        float peak = capped(splat(largest), op->cap)[0];
        double wanted = capped(splat(logits[label]), op->cap)[0];
        if (op->smoothing > 0)
            wanted += op->smoothing * (mean_logit(logits, count, op->cap) - wanted);
        if (op->predicted)
            op->predicted[row] = first_logit_of(logits, count, largest);
        double total = sum_exponentials(logits, count, op->cap, peak, op->backward && op->cap == 0);
        float weight = op->weights ? op->weights[row] : 1;
        op->losses[row] = weight * (float)(log(total) + (peak - wanted));
        if (!op->backward)
            continue;
        float scale = op->scale * weight;
        LogitSlopes slopes = {label, (float)(scale / total), scale * op->smoothing / (float)count,
                              scale * (1 - op->smoothing)};
        if (op->cap > 0)
            differentiate_capped(logits, count, slopes, op->cap, peak);
        else
            differentiate_exponentials(logits, count, slopes);
        memset(logits + count, 0, (size_t)(op->stride - count) * sizeof *logits);
    }
}

static void cross_entropy(Backend *backend, const CrossEntropy *op) {
    cpu_run(backend, cross_entropy_rows, op, op->rows, 2 * (int64_t)op->vocabulary);
}
