// Operations on matrices that are not kept in the compute type.
#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "tests/ops/trial.h"

typedef struct {
    const char *name;
    int tokens, columns;
    PackedPart parts[MAX_PACKED_PARTS]; // without data; no rows end them
    bool large;
} Size;

typedef struct {
    Size size;
    bool transposed, is_thin;
} Shape;

static void store(void *to, PackedPart part, const float *values, int64_t count) {
    if (!storage_is_nf4(part.storage)) {
        dtype_from_floats(to, (DType)part.storage, values, (size_t)count);
        return;
    }
    Nf4Writer writer = {to, checked_calloc(count, sizeof(float)), count, part.storage == STORAGE_NESTED_NF4};
    nf4_write(&writer, 0, count, values);
    nf4_finish(&writer);
    free(writer.scales);
}

// Packs random values on the device, and puts what they stand for in `dense`. The packed words are aligned for floats.
static PackedPart pack(Trial *trial, PackedPart part, int columns, double *dense) {
    int64_t count = (int64_t)part.rows * columns, words = divide_up(storage_bytes(part.storage, count), 4);
    float *values = checked_calloc(count, sizeof *values);
    int32_t *packed = checked_calloc(words, sizeof *packed);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)trial_draw(trial, -1, 1);
    store(packed, part, values, count);
    part.data = packed;
    packed_read(&(PackedMatrix){{part}, 1, columns}, (Rectangle){0, 0, part.rows, columns}, nf4_read, values);
    for (int64_t i = 0; i < count; i++)
        dense[i] = values[i];
    Tensor *tensor = tensor_output(trial, "packed", INT32, words);
    for (int64_t i = 0; i < words; i++)
        tensor->values[i] = packed[i];
    tensor_upload(trial, tensor);
    part.data = tensor->device;
    free(values);
    free(packed);
    return part;
}

static Tensor *pack_matrix(Trial *trial, const Size *size, PackedMatrix *matrix) {
    int64_t count = 0;
    *matrix = (PackedMatrix){.columns = size->columns};
    for (; matrix->part_count < MAX_PACKED_PARTS && size->parts[matrix->part_count].rows; matrix->part_count++)
        count += (int64_t)size->parts[matrix->part_count].rows * size->columns;
    Tensor *dense = tensor_output(trial, "dense", COMPUTE, count);
    double *next = dense->values;
    for (int i = 0; i < matrix->part_count; next += (int64_t)size->parts[i++].rows * size->columns)
        matrix->parts[i] = pack(trial, size->parts[i], size->columns, next);
    tensor_upload(trial, dense);
    return dense;
}

// The product with the dense matrix is held to a reference by its own cases.
static void matmul(Trial *trial, const void *context) {
    const Shape *shape = context;
    PackedMatrix matrix;
    Tensor *dense = pack_matrix(trial, &shape->size, &matrix);
    int m = shape->size.tokens, rows = (int)(dense->count / matrix.columns);
    int n = shape->transposed ? rows : matrix.columns, k = shape->transposed ? matrix.columns : rows;
    Tensor *a = tensor_random(trial, "a", COMPUTE, m * k, -1, 1);
    Tensor *plain = tensor_output(trial, "plain", COMPUTE, m * n), *out = tensor_output(trial, "out", COMPUTE, m * n);
    Tensor *expanded = tensor_output(trial, "expanded", COMPUTE, dense->count);
    plain->scratch = expanded->scratch = true;
    Matmul op = {plain->device,
                 a->device,
                 dense->device,
                 .m = m,
                 .n = n,
                 .k = k,
                 .out_stride = n,
                 .a_stride = k,
                 .b_stride = matrix.columns,
                 .transpose_b = shape->transposed,
                 .alpha = 1};
    void (*multiply)(Backend *, const Matmul *) = shape->is_thin ? trial->ops->thin_matmul : trial->ops->matmul;
    multiply(trial->backend, &op);
    op.out = out->device, op.b = NULL, op.packed_b = &matrix, op.expanded = expanded->device;
    multiply(trial->backend, &op);
    if (!trial_finish(trial))
        return;
    for (int64_t i = 0; i < out->count; i++)
        expect(out, i, plain->got[i], 0);
}

void packed_cases(Suite *suite) {
    static const Size SIZES[] = {
        {"one value", 1, 1, {{.storage = STORAGE_NF4, 1}}, false},
        {"odd nf4", 5, 37, {{.storage = STORAGE_NF4, 13}}, false},
        {"nested nf4", 3, 128, {{.storage = STORAGE_NESTED_NF4, 136}}, false},
        {"16 bits", 7, 24, {{.storage = STORAGE_BF16, 9}, {.storage = STORAGE_F16, 6}}, false},
        {"whole vectors", 5, 48, {{.storage = STORAGE_BF16, 10}, {.storage = STORAGE_F32, 9}}, false},
        {"mixed",
         4,
         21,
         {{.storage = STORAGE_NESTED_NF4, 7}, {.storage = STORAGE_F32, 3}, {.storage = STORAGE_NF4, 70}},
         false},
        {"whole squares",
         3,
         288,
         {{.storage = STORAGE_BF16, 70}, {.storage = STORAGE_F16, 60}, {.storage = STORAGE_F32, 62}},
         true},
        {"many slabs", 50, 811, {{.storage = STORAGE_NESTED_NF4, 401}, {.storage = STORAGE_BF16, 390}}, true},
    };
    for (size_t i = 0; i < COUNT_OF(SIZES); i++)
        for (int way = 0; way < 4 && (!SIZES[i].large || suite_is_large(suite)); way++)
            suite_run(suite, matmul, &(Shape){SIZES[i], way & 1, way & 2}, "%smatmul packed, %s, %c",
                      way & 2 ? "thin_" : "", SIZES[i].name, way & 1 ? 'T' : 'N');
}
