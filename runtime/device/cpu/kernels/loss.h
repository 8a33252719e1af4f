// Cross-entropy, with the gradient written over the logits while their row is still in the cache.
#pragma once

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cpu/kernels/activation.h"

INLINE Vector load_logits(const float *logits, int64_t count) {
    return keep_some(load_some(logits, count), count, -INFINITY);
}

// tanh(u) is 2 sigmoid(2 u) - 1.
INLINE ActivatedVector soft_cap(Vector logits, float cap) {
    ActivatedVector sigmoid = sigmoid_of(logits * (2 / cap));
    return (ActivatedVector){(sigmoid.value - 0.5F) * (2 * cap), 4 * sigmoid.slope};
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
    for (int i = 0; i < count; i++)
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

// Each is `factor` times its exponential, less the scale at the label.
static void differentiate_exponentials(const CrossEntropy *op, float *exponentials, int label, float factor) {
    for (int i = 0; i < op->vocabulary; i += LANES)
        store_some(exponentials + i, load_some(exponentials + i, op->vocabulary - i) * factor, op->vocabulary - i);
    exponentials[label] -= op->scale;
}

// The same, times the cap's slope. That needs the logits themselves, so the exponentials are taken again.
static void differentiate_capped(const CrossEntropy *op, float *logits, int label, float factor, float peak) {
    for (int i = 0; i < op->vocabulary; i += LANES) {
        ActivatedVector cap = soft_cap(load_some(logits + i, op->vocabulary - i), op->cap);
        Vector at_label = choose(lane_numbers() == label - i, splat(op->scale), splat(0));
        store_some(logits + i, (exponential(cap.value - peak) * factor - at_label) * cap.slope, op->vocabulary - i);
    }
}

static void cross_entropy_rows(const void *context, Span span) {
    const CrossEntropy *op = context;
    int count = op->vocabulary;
    for (int64_t row = span.first; row < span.end; row++) {
        float *logits = (float *)op->logits + row * op->stride;
        int label = op->labels[row];
        float largest = largest_logit(logits, count);
        float peak = capped(splat(largest), op->cap)[0], wanted = capped(splat(logits[label]), op->cap)[0];
        if (op->predicted)
            op->predicted[row] = first_logit_of(logits, count, largest);
        double total = sum_exponentials(logits, count, op->cap, peak, op->backward && op->cap == 0);
        op->losses[row] = (float)(log(total) + ((double)peak - wanted));
        if (!op->backward)
            continue;
        if (op->cap > 0)
            differentiate_capped(op, logits, label, (float)(op->scale / total), peak);
        else
            differentiate_exponentials(op, logits, label, (float)(op->scale / total));
        memset(logits + count, 0, (size_t)(op->stride - count) * sizeof *logits);
    }
}

static void cross_entropy(Backend *backend, const CrossEntropy *op) {
    cpu_run(backend, cross_entropy_rows, op, op->rows, 2 * (int64_t)op->vocabulary);
}
