// Copies, gathers, scatters, dropout and rotation.
#include "tests/ops/trial.h"

typedef struct {
    int rows, width;
    bool option; // each case says what it turns on
} Shape;

static void copy_and_zero(Trial *trial, const void *context) {
    const Shape *shape = context;
    int64_t count = (int64_t)shape->rows * shape->width;
    size_t bytes = (size_t)count * dtype_size(trial->backend->dtype);
    Tensor *from = tensor_random(trial, "from", COMPUTE, count, 1, 2), *to = tensor_output(trial, "to", COMPUTE, count);
    trial->ops->copy(trial->backend, to->device, from->device, bytes);
    trial->ops->zero(trial->backend, from->device, bytes);
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < count; i++) {
        expect(to, i, from->values[i], 0);
        expect(from, i, 0, 0);
    }
}

static void column_sums(Trial *trial, const void *context) {
    const Shape *shape = context;
    Tensor *in = tensor_random(trial, "in", COMPUTE, shape->rows * shape->width, -1, 1);
    Tensor *sums = tensor_random(trial, "sums", FLOAT, shape->width, -1, 1);
    trial->ops->column_sums(trial->backend, sums->device, in->device, shape->rows, shape->width);
    if (!trial_finish(trial))
        return;
    for (int column = 0; column < shape->width; column++) {
        double sum = sums->values[column];
        for (int row = 0; row < shape->rows; row++)
            sum += in->values[row * shape->width + column];
        expect(sums, column, sum, 4 * FP32_ROUNDING * (shape->rows + 1));
    }
}

static double picked(const Tensor *table, const Tensor *indices, int64_t i, int width, int gap) {
    return table->values[(int64_t)indices->values[i / width] * (width + gap) + i % width];
}

// Between a table's rows: none, one that keeps them aligned, and one that does not.
static int gap_of(const Shape *shape) {
    return shape->rows == 1 ? 0 : shape->option ? 8 : 3;
}

static void gather(Trial *trial, const void *context) {
    const Shape *shape = context;
    bool with_extra = shape->option;
    int gap = gap_of(shape);
    Tensor *table = tensor_random(trial, "table", COMPUTE, 11 * (shape->width + gap), -1, 1);
    Tensor *extra = tensor_random(trial, "extra_table", COMPUTE, 5 * shape->width, -1, 1);
    Tensor *indices = tensor_random(trial, "indices", INT32, shape->rows, 0, 11);
    Tensor *extra_indices = tensor_random(trial, "extra_indices", INT32, shape->rows, 0, 5);
    Tensor *out = tensor_output(trial, "out", COMPUTE, shape->rows * shape->width);
    trial->ops->gather(trial->backend, &(Gather){.out = out->device,
                                                 .table = table->device,
                                                 .extra_table = with_extra ? extra->device : NULL,
                                                 .indices = indices->device,
                                                 .extra_indices = with_extra ? extra_indices->device : NULL,
                                                 .rows = shape->rows,
                                                 .width = shape->width,
                                                 .table_gap = gap});
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < out->count; i++) {
        double addend = with_extra ? picked(extra, extra_indices, i, shape->width, 0) : 0;
        expect(out, i, picked(table, indices, i, shape->width, gap) + addend, FP32_ROUNDING * fabs(addend));
    }
}

// Distinct indices below 2 * count, falling.
static Tensor *spread_indices(Trial *trial, const char *name, int count) {
    Tensor *indices = tensor_random(trial, name, INT32, count, 0, 2);
    for (int i = 0; i < count; i++)
        indices->values[i] += 2 * (count - 1 - i);
    tensor_upload(trial, indices);
    return indices;
}

// Most groups have one row, and the last has all the rest.
static void check_scatter(Trial *trial, const Shape *shape, bool is_weight_grad) {
    int width = shape->width, gap = gap_of(shape), count = (shape->rows + 1) / 2;
    Tensor *in = tensor_random(trial, "in", COMPUTE, shape->rows * width, -1, 1);
    Tensor *table = tensor_random(trial, "table", is_weight_grad ? FLOAT : COMPUTE, 2 * count * (width + gap), -1, 1);
    Tensor *keys = spread_indices(trial, "keys", count), *starts = tensor_output(trial, "starts", INT32, count + 1);
    Tensor *rows = tensor_random(trial, "rows", INT32, shape->rows, 0, shape->rows);
    for (int group = 0; group <= count; group++)
        starts->values[group] = group < count ? group : shape->rows;
    tensor_upload(trial, starts);
    RowGroups groups = {keys->device, starts->device, rows->device, count};
    trial->ops->scatter(trial->backend, &(Scatter){table->device, in->device, groups, width, gap, is_weight_grad});
    if (!trial_finish(trial))
        return;
    for (int group = 0; group < count; group++)
        for (int column = 0; column < width; column++) {
            int64_t at = (int64_t)keys->values[group] * (width + gap) + column;
            int first = (int)starts->values[group], end = (int)starts->values[group + 1];
            double sum = is_weight_grad ? table->values[at] : 0;
            for (int i = first; i < end; i++)
                sum += in->values[(int64_t)rows->values[i] * width + column];
            expect(table, at, sum, 4 * FP32_ROUNDING * (end - first + 1));
        }
}

static void scatter(Trial *trial, const void *context) {
    check_scatter(trial, context, false);
}

static void scatter_to_weights(Trial *trial, const void *context) {
    check_scatter(trial, context, true);
}

static void check_dropout(Trial *trial, const Shape *shape, float probability, bool in_place) {
    bool accumulate = shape->option;
    Tensor *in = tensor_random(trial, "in", COMPUTE, shape->rows * shape->width, -1, 1);
    Tensor *out = in_place     ? in
                  : accumulate ? tensor_random(trial, "out", COMPUTE, in->count, -1, 1)
                               : tensor_output(trial, "out", COMPUTE, in->count);
    Dropout host, device = trial_dropout(trial, probability, shape->rows, &host);
    trial->ops->dropout(trial->backend,
                        &(ApplyDropout){out->device, in->device, accumulate, shape->rows, shape->width, device});
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < in->count; i++) {
        double dropped = in->values[i] * dropout_factor(host, i / shape->width, 0, (int)(i % shape->width));
        expect(out, i, (accumulate ? out->values[i] : 0) + dropped, 8 * FP32_ROUNDING);
    }
}

static void dropout(Trial *trial, const void *shape) {
    check_dropout(trial, shape, 0.15F, false);
}

static void dropout_in_place(Trial *trial, const void *shape) {
    check_dropout(trial, shape, 0.5F, true);
}

static void dropout_off(Trial *trial, const void *shape) {
    check_dropout(trial, shape, 0, false);
}

// The width is half of what turns. An odd number of rows has heads with more, which stays as it is.
static void rope(Trial *trial, const void *context) {
    const Shape *shape = context;
    int half = shape->width;
    bool inverse = shape->option;
    Heads heads = {4, 2, shape->rows % 2 ? 4 * half + half % 2 : 2 * half};
    int64_t row_heads = heads.query + 2 * heads.key_value;
    Tensor *qkv = tensor_random(trial, "qkv", COMPUTE, shape->rows * row_heads * heads.size, -1, 1);
    Tensor *angles = tensor_random(trial, "angles", FLOAT, 9 * 2 * half, -1, 1);
    Tensor *positions = tensor_random(trial, "positions", INT32, shape->rows, 0, 9);
    trial->ops->rope(trial->backend,
                     &(Rope){qkv->device, angles->device, positions->device, inverse, shape->rows, 2 * half, heads});
    if (!trial_finish(trial))
        return;
    for (int row = 0; row < shape->rows; row++)
        for (int head = 0; head < heads.query + heads.key_value; head++)
            for (int i = 0; i < half; i++) {
                const double *angle = angles->values + (int64_t)positions->values[row] * 2 * half + i;
                int64_t at = (row * row_heads + head) * heads.size + i;
                double x = qkv->values[at], y = qkv->values[at + half], sine = inverse ? -angle[half] : angle[half];
                expect(qkv, at, x * angle[0] - y * sine, 4 * FP32_ROUNDING);
                expect(qkv, at + half, y * angle[0] + x * sine, 4 * FP32_ROUNDING);
            }
}

// Three runs, with gaps that differ on the two sides. The option accumulates, and has a factor.
static void copy_columns(Trial *trial, const void *context) {
    enum { RUNS = 3 };
    const Shape *shape = context;
    int width = shape->width;
    CopyColumns op = {.scale = 0.7F,
                      .accumulate = shape->option,
                      .rows = shape->rows,
                      .runs = RUNS,
                      .width = width,
                      .to_stride = 4 * width,
                      .to_step = width,
                      .from_stride = 7 * width,
                      .from_step = 2 * width};
    Tensor *to = tensor_random(trial, "to", COMPUTE, (int64_t)op.rows * op.to_stride, -1, 1);
    Tensor *from = tensor_random(trial, "from", COMPUTE, (int64_t)op.rows * op.from_stride, -1, 1);
    Tensor *factor = tensor_random(trial, "factor", COMPUTE, 1, 2, 3);
    op.to = to->device, op.from = from->device, op.factor = shape->option ? factor->device : NULL;
    trial->ops->copy_columns(trial->backend, &op);
    if (!trial_finish(trial))
        return;
    for (int64_t row = 0; row < op.rows; row++)
        for (int i = 0; i < RUNS * width; i++) {
            double value = op.scale * from->values[row * op.from_stride + i / width * op.from_step + i % width];
            int64_t at = row * op.to_stride + i;
            expect(to, at, shape->option ? to->values[at] + value * factor->values[0] : value, 8 * FP32_ROUNDING);
        }
}

void row_cases(Suite *suite) {
    static const Shape shapes[] = {{1, 1, false}, {5, 37, false}, {9, 64, false}, {3, 531, false}, {277, 520, false}};
    static const Shape half_heads[] = {{1, 1, false}, {5, 3, false}, {7, 20, false}, {4, 64, false}, {277, 32, false}};
    for (size_t i = 0; i < COUNT_OF(shapes) - !suite_is_large(suite); i++) {
        Shape shape = shapes[i], half_head = half_heads[i];
        suite_run(suite, copy_and_zero, &shape, "copy and zero %dx%d", shape.rows, shape.width);
        suite_run(suite, column_sums, &shape, "column_sums %dx%d", shape.rows, shape.width);
        suite_run(suite, dropout_in_place, &shape, "dropout %dx%d in place", shape.rows, shape.width);
        for (int on = 0; on < 2; on++) {
            shape.option = half_head.option = on;
            suite_run(suite, gather, &shape, "gather %dx%d%s", shape.rows, shape.width, on ? " extra" : "");
            suite_run(suite, scatter, &shape, "scatter %dx%d%s", shape.rows, shape.width, on ? " aligned" : "");
            suite_run(suite, scatter_to_weights, &shape, "scatter %dx%d to weights%s", shape.rows, shape.width,
                      on ? " aligned" : "");
            suite_run(suite, copy_columns, &shape, "copy_columns %dx%d%s", shape.rows, shape.width,
                      on ? " accumulate" : "");
            suite_run(suite, dropout, &shape, "dropout %dx%d%s", shape.rows, shape.width, on ? " accumulate" : "");
            suite_run(suite, rope, &half_head, "rope %dx%d%s", half_head.rows, 2 * half_head.width,
                      on ? " inverse" : "");
        }
        suite_run(suite, dropout_off, &shape, "dropout %dx%d off", shape.rows, shape.width);
    }
}
