#include "runtime/model/weights/weights_file.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/weights/tensor_writer.h"

enum { PIECE_FLOATS = 1 << 18 };

typedef struct {
    const ModelSource *source;
    const Layout *layout;
    uint64_t seed;
    TensorWriter writer;
} WeightsFile;

// What an adapter adds to its matrix, as stored: scale * left [rows, r] * right [r, columns].
typedef struct {
    float *left, *right;
} Factors;

static bool read_whole(const WeightsFile *file, const Tensor *tensor, bool transpose, float **out, Error *error) {
    Origin origin;
    float *row = malloc(tensor->columns * sizeof *row);
    *out = calloc((size_t)tensor_elements(tensor), sizeof **out);
    bool opened =
        row && *out ? origin_open(file->source, file->layout, tensor, file->seed, &origin, error) : fail_memory(error);
    for (int64_t i = 0; opened && i < tensor->rows; i++) {
        origin_read(&origin, i * tensor->columns, tensor->columns, row);
        for (int64_t j = 0; j < tensor->columns; j++)
            (*out)[transpose ? j * tensor->rows + i : i * tensor->columns + j] = row[j];
    }
    if (opened)
        origin_close(&origin);
    free(row);
    return opened;
}

static bool read_factors(const WeightsFile *file, const Tensor *tensor, Factors *factors, Error *error) {
    bool transposed = file->layout->input_major; // (B A)' = A' B'
    return !tensor->lora_a ||
           (read_whole(file, transposed ? tensor->lora_a : tensor->lora_b, transposed, &factors->left, error) &&
            read_whole(file, transposed ? tensor->lora_b : tensor->lora_a, transposed, &factors->right, error));
}

static void merge_row(const Layout *layout, const Factors *factors, int64_t row, int columns, float *restrict values) {
    for (int64_t i = 0; i < layout->lora_rank; i++) {
        float factor = layout->lora_scale * factors->left[row * layout->lora_rank + i];
        const float *restrict right = factors->right + i * columns;
        for (int column = 0; column < columns; column++)
            values[column] += factor * right[column];
    }
}

static bool write_rows(WeightsFile *file, const Tensor *tensor, const Origin *origin, const Factors *factors,
                       Error *error) {
    int64_t at_once = divide_up(PIECE_FLOATS, tensor->columns);
    float *values = malloc(at_once * tensor->columns * sizeof *values);
    bool written = values || fail_memory(error);
    for (int64_t first = 0; written && first < tensor->rows; first += at_once) {
        int64_t rows = min_i64(at_once, tensor->rows - first);
        origin_read(origin, first * tensor->columns, rows * tensor->columns, values);
        for (int64_t row = 0; factors->left && factors->right && row < rows; row++)
            merge_row(file->layout, factors, first + row, tensor->columns, values + row * tensor->columns);
        written = tensor_writer_add(&file->writer, values, rows * tensor->columns, error);
    }
    free(values);
    return written;
}

static bool write_tensor(WeightsFile *file, const Tensor *tensor, Error *error) {
    Origin origin;
    Factors factors = {0};
    bool written = origin_open(file->source, file->layout, tensor, file->seed, &origin, error) &&
                   read_factors(file, tensor, &factors, error) && write_rows(file, tensor, &origin, &factors, error);
    origin_close(&origin);
    free(factors.left);
    free(factors.right);
    return written;
}

static bool is_carried(const ModelSource *source, const Layout *layout, const Tensor *tensor) {
    return !tensor->trainable && origin_find_in_adapter(source, layout, tensor);
}

static int list_entries(const ModelSource *source, const Layout *layout, bool whole, TensorEntry *entries) {
    int count = 0;
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++) {
        if (whole ? tensor->is_adapter : !tensor->trainable && !is_carried(source, layout, tensor))
            continue;
        TensorEntry *entry = &entries[count++];
        entry->tensor = tensor;
        if (whole)
            snprintf(entry->name, sizeof entry->name, "%s", tensor->name);
        else
            layout_saved_name(layout, tensor, entry->name, sizeof entry->name);
    }
    // As PEFT does, an adapter stores a tied pair under both names, for a reader that parts them.
    if (!whole && layout->config.tied && is_carried(source, layout, layout->head))
        entries[count++] = (TensorEntry){ADAPTER_HEAD_TENSOR, layout->head};
    return count;
}

bool weights_file_write(const char *path, const ModelSource *source, const Layout *layout, uint64_t seed, bool whole,
                        Error *error) {
    TensorEntry *entries = calloc((size_t)layout->tensor_count + 1, sizeof *entries);
    if (!entries)
        return fail_memory(error);
    int count = list_entries(source, layout, whole, entries);
    WeightsFile file = {.source = source, .layout = layout, .seed = seed};
    bool written = tensor_writer_start(&file.writer, path, entries, count, error);
    for (int i = 0; written && i < count; i++) {
        pulse_set_progress(i, count, "tensors");
        written = write_tensor(&file, entries[i].tensor, error);
    }
    free(entries);
    if (written)
        return tensor_writer_finish(&file.writer, error);
    tensor_writer_abandon(&file.writer);
    return false;
}
