// What a case is written with. It makes tensors, issues its operation, and says what it expects of each element.
#pragma once

#include <math.h>

#include "tests/ops/op_cases.h"

typedef enum { COMPUTE, FLOAT, DOUBLE, INT32 } Element;

typedef struct {
    const char *name;
    Element element;
    int64_t count;
    void *device;
    double *values;          // as uploaded, after rounding
    double *wanted, *bounds; // a negative bound means that the element must not change
    double *got;             // once `trial_finish` has run
    bool scratch;            // anything may be written to it
} Tensor;

typedef struct Suite Suite;

enum { TRIAL_TENSORS = 16 };

typedef struct {
    Backend *backend;
    const BackendOps *ops;
    // The rest is the harness's.
    Tensor tensors[TRIAL_TENSORS];
    int tensor_count;
    bool misaligned, repeating, failed;
    uint64_t draws, digest;
    double worst; // the largest share of a bound that was used
    char failure[1200];
} Trial;

typedef void Case(Trial *trial, const void *shape);

// Runs one case in each of its ways, under a name given like printf's.
void suite_run(Suite *suite, Case *run, const void *shape, const char *format, ...) PRINTF_LIKE(4);
bool suite_is_large(const Suite *suite);
DType suite_dtype(const Suite *suite);
bool suite_is_on_cpu(const Suite *suite);

// Uniform in low .. high, from a fixed seed.
double trial_draw(Trial *trial, double low, double high);
Tensor *tensor_random(Trial *trial, const char *name, Element element, int64_t count, double low, double high);
// Full of NaNs (or of -1), which show if the operation reads it or leaves part of it out.
Tensor *tensor_output(Trial *trial, const char *name, Element element, int64_t count);
// Rounds and uploads `values` again, after a case has changed them.
void tensor_upload(Trial *trial, Tensor *tensor);
// Makes the tokens' keys, and gives their host copy in `host`.
Dropout trial_dropout(Trial *trial, float probability, int rows, Dropout *host);
// 0 or 1 / (1 - probability).
double dropout_factor(Dropout host, int64_t token, int head, int column);

// Downloads every tensor. False if there is nothing to compare, so that the case can skip its reference.
bool trial_finish(Trial *trial);
// The relative error of rounding once to the compute type, or to fp32.
double trial_rounding(const Trial *trial);
#define FP32_ROUNDING 0x1p-24

// The element must be within `bound` of `wanted`, plus one rounding to its type. If `wanted` is NaN, the element
// must not be finite.
static inline void expect(Tensor *tensor, int64_t index, double wanted, double bound) {
    tensor->wanted[index] = wanted;
    tensor->bounds[index] = isnan(wanted) ? 0 : bound;
}

static inline double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

// Ends the program if memory runs out.
void *checked_calloc(int64_t count, size_t size);

void matmul_cases(Suite *suite);
void packed_cases(Suite *suite);
void row_cases(Suite *suite);
void norm_cases(Suite *suite);
void attention_cases(Suite *suite);
void activation_cases(Suite *suite);
void convolution_cases(Suite *suite);
void delta_rule_cases(Suite *suite);
void loss_cases(Suite *suite);
void optimizer_cases(Suite *suite);
