#include <stdlib.h>

#include "tests/ops/trial.h"

typedef enum { PLAIN, BIASED, ADDED, ADDED_F32, PLAIN_F32, ADDED_BIASED, MODES } Mode;

typedef struct {
    int m, n, k;
    int gap; // unused elements after each stored row
    bool large;
} Size;

typedef struct {
    Size size;
    bool transpose_a, transpose_b;
    Mode mode;
    bool is_thin;
} Shape;

// The gaps hold NaNs, and the last row has none.
static Tensor *matrix(Trial *trial, const char *name, Element element, int rows, int columns, int gap) {
    int64_t stride = columns + gap;
    Tensor *tensor = tensor_random(trial, name, element, rows * stride - gap, -1, 1);
    for (int64_t i = 0; i < tensor->count; i++)
        if (i % stride >= columns)
            tensor->values[i] = NAN;
    tensor_upload(trial, tensor);
    return tensor;
}

// Errors in a long sum mostly cancel, so the bound follows the terms' size and only weakly their number.
static void expect_product(const Matmul *op, Tensor *out, const double *a, const double *b, const Tensor *bias,
                           bool tf32) {
    double term_error = tf32 ? 2 * 0x1p-10 : 0; // each factor may be truncated
    int64_t a_row = op->transpose_a ? 1 : op->a_stride, a_step = op->transpose_a ? op->a_stride : 1;
    int64_t b_column = op->transpose_b ? op->b_stride : 1, b_step = op->transpose_b ? 1 : op->b_stride;
    for (int64_t row = 0; row < op->m; row++)
        for (int64_t column = 0; column < op->n; column++) {
            int64_t at = row * op->out_stride + column;
            double sum = 0, size = 0;
            double offset = bias ? bias->values[column] : 0, earlier = op->accumulate ? out->values[at] : 0;
            for (int64_t i = 0; i < op->k; i++) {
                double term = a[row * a_row + i * a_step] * b[column * b_column + i * b_step];
                sum += term;
                size += fabs(term);
            }
            size *= fabsf(op->alpha);
            expect(out, at, earlier + offset + op->alpha * sum,
                   16 * FP32_ROUNDING * (fabs(earlier) + fabs(offset) + size) + term_error * size);
        }
}

// The values that a product multiplies, to be freed.
static double *factors(const Tensor *tensor, bool in_bf16) {
    double *values = checked_calloc(tensor->count, sizeof *values);
    for (int64_t i = 0; i < tensor->count; i++) {
        float value = (float)tensor->values[i];
        if (in_bf16) {
            uint16_t bits;
            dtype_from_floats(&bits, DTYPE_BF16, &value, 1);
            dtype_to_floats(&value, &bits, DTYPE_BF16, 1);
        }
        values[i] = value;
    }
    return values;
}

static void matmul(Trial *trial, const void *context) {
    const Shape *shape = context;
    int m = shape->size.m, n = shape->size.n, k = shape->size.k, gap = shape->size.gap;
    int a_columns = shape->transpose_a ? m : k, b_columns = shape->transpose_b ? k : n;
    bool accumulate = shape->mode == ADDED || shape->mode == ADDED_F32 || shape->mode == ADDED_BIASED;
    bool out_f32 = shape->mode == ADDED_F32 || shape->mode == PLAIN_F32;
    Element element = out_f32 ? FLOAT : COMPUTE;
    Tensor *a = matrix(trial, "a", COMPUTE, shape->transpose_a ? k : m, a_columns, gap);
    Tensor *b = matrix(trial, "b", COMPUTE, shape->transpose_b ? n : k, b_columns, gap);
    bool biased = shape->mode == BIASED || shape->mode == ADDED_BIASED;
    Tensor *bias = biased ? tensor_random(trial, "bias", COMPUTE, n, -1, 1) : NULL;
    Tensor *out = accumulate ? tensor_random(trial, "out", element, m * (n + gap) - gap, -1, 1)
                             : tensor_output(trial, "out", element, m * (n + gap) - gap);
    Matmul op = {.out = out->device,
                 .a = a->device,
                 .b = b->device,
                 .bias = bias ? bias->device : NULL,
                 .m = m,
                 .n = n,
                 .k = k,
                 .out_stride = n + gap,
                 .a_stride = a_columns + gap,
                 .b_stride = b_columns + gap,
                 .transpose_a = shape->transpose_a,
                 .transpose_b = shape->transpose_b,
                 .accumulate = accumulate,
                 .out_f32 = out_f32,
                 .alpha = shape->mode == PLAIN ? 1.0F : -0.75F};
    (shape->is_thin ? trial->ops->thin_matmul : trial->ops->matmul)(trial->backend, &op);
    if (!trial_finish(trial))
        return;
    bool in_bf16 = trial->backend->bf16_products && !shape->is_thin;
    double *left = factors(a, in_bf16), *right = factors(b, in_bf16);
    expect_product(&op, out, left, right, bias, trial->backend->tf32);
    free(left);
    free(right);
}

static void thin_cases(Suite *suite) {
    static const Size sizes[] = {{1, 1, 1, 0, false},    {1, 70, 37, 3, false},   {7, 13, 48, 0, false},
                                 {5, 4119, 19, 1, true}, {19, 1100, 75, 1, true}, {2, 9, 3101, 0, true}};
    for (const Size *size = sizes; size < sizes + COUNT_OF(sizes); size++)
        for (int transposed = 0; transposed < 2 && (!size->large || suite_is_large(suite)); transposed++)
            for (Mode mode = PLAIN; mode <= (size->large ? PLAIN : ADDED); mode++)
                suite_run(suite, matmul, &(Shape){*size, false, transposed, mode, true},
                          "thin_matmul %dx%dx%d N%c, mode %d", size->m, size->n, size->k, transposed ? 'T' : 'N', mode);
}

void matmul_cases(Suite *suite) {
    static const Size sizes[] = {
        {1, 1, 1, 0, false},     {7, 13, 5, 0, false},    {16, 32, 24, 8, false}, {33, 12, 67, 3, false},
        {12, 71, 35, 0, false},  {23, 41, 8, 5, false},   {1, 53, 19, 0, false},  {17, 1, 29, 1, false},
        {67, 131, 53, 1, true},  {1163, 19, 17, 0, true}, {13, 811, 45, 2, true}, {7, 18, 3101, 0, true},
        {800, 400, 3, 0, true},  {2, 70, 813, 7, true},   {781, 5, 401, 3, true}, {256, 384, 192, 0, true},
        {53, 547, 389, 1, true}, {1039, 99, 9, 0, true},
    };
    static const char *const modes[MODES] = {"plain",           "bias", "accumulate",
                                             "accumulate fp32", "fp32", "accumulate bias"};
    int mode_count = suite_dtype(suite) == DTYPE_F32 ? ADDED_BIASED : MODES;
    for (int i = 0; i < (int)COUNT_OF(sizes); i++)
        for (int layout = 0; layout < 4; layout++)
            for (int mode = 0; mode < mode_count; mode++) {
                Size size = sizes[i];
                // Small sizes get every mode. Large ones share the modes out between their layouts.
                if (size.large && (!suite_is_large(suite) || mode != (layout + i) % 4))
                    continue;
                Shape shape = {size, layout & 1, layout & 2, (Mode)mode, false};
                suite_run(suite, matmul, &shape, "matmul %dx%dx%d %c%c %s", size.m, size.n, size.k,
                          shape.transpose_a ? 'T' : 'N', shape.transpose_b ? 'T' : 'N', modes[mode]);
            }
    thin_cases(suite);
}
