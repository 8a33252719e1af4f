#include "runtime/model/weights/final_values.h"

#include <math.h>
#include <stdlib.h>

static bool read_whole(ModelValues model, const Tensor *tensor, bool transpose, float **out, Error *error) {
    Origin origin = {0};
    float *row = malloc(tensor->columns * sizeof *row);
    *out = calloc((size_t)tensor_elements(tensor), sizeof **out);
    bool opened =
        row && *out ? origin_open(model.source, model.layout, tensor, model.seed, &origin, error) : fail_memory(error);
    for (int64_t i = 0; opened && i < tensor->rows; i++) {
        origin_read(&origin, i * tensor->columns, tensor->columns, row);
        for (int64_t j = 0; j < tensor->columns; j++)
            (*out)[transpose ? j * tensor->rows + i : i * tensor->columns + j] = row[j];
    }
    origin_close(&origin);
    free(row);
    return opened;
}

bool final_values_open(ModelValues model, const Tensor *tensor, bool merges, FinalValues *values, Error *error) {
    bool transposed = model.layout->input_major; // (B A)' = A' B'
    *values = (FinalValues){0};
    return origin_open(model.source, model.layout, tensor, model.seed, &values->origin, error) &&
           (!merges || !tensor->lora_a ||
            (read_whole(model, transposed ? tensor->lora_a : tensor->lora_b, transposed, &values->left, error) &&
             read_whole(model, transposed ? tensor->lora_b : tensor->lora_a, transposed, &values->right, error)));
}

static void merge_row(const FinalValues *values, int64_t row, int columns, float *restrict out) {
    const Layout *layout = values->origin.layout;
    for (int64_t i = 0; i < layout->lora_rank; i++) {
        float factor = layout->lora_scale * values->left[row * layout->lora_rank + i];
        const float *restrict right = values->right + i * columns;
        for (int column = 0; column < columns; column++)
            out[column] += factor * right[column];
    }
}

void final_values_read(const FinalValues *values, int64_t first_row, int64_t rows, float *out) {
    int columns = values->origin.tensor->columns;
    origin_read(&values->origin, first_row * columns, rows * columns, out);
    for (int64_t row = 0; values->left && values->right && row < rows; row++)
        merge_row(values, first_row + row, columns, out + row * columns);
}

void final_values_close(FinalValues *values) {
    origin_close(&values->origin);
    free(values->left);
    free(values->right);
}

bool final_values_round(void *to, DType type, const float *from, size_t count, const char *name, Error *error) {
    static const float OVERFLOWS_AT[DTYPE_COUNT] = {
        [DTYPE_F32] = INFINITY, [DTYPE_BF16] = 0x1.ffp127F, [DTYPE_F16] = 65520};
    for (size_t i = 0; type != DTYPE_F32 && i < count; i++)
        if (fabsf(from[i]) >= OVERFLOWS_AT[type] && isfinite(from[i]))
            return fail_field(error, ERROR_BAD_MODEL, "export",
                              "the tensor %s has the value %g, which is too large for %s; export it in %s", name,
                              from[i], dtype_name(type), dtype_name(type == DTYPE_F16 ? DTYPE_BF16 : DTYPE_F32));
    dtype_from_floats(to, type, from, count);
    return true;
}
