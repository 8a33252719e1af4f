#include "runtime/model/weights/weights_file.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/weights/leftovers.h"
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
    Origin origin = {0};
    float *row = malloc(tensor->columns * sizeof *row);
    *out = calloc((size_t)tensor_elements(tensor), sizeof **out);
    bool opened =
        row && *out ? origin_open(file->source, file->layout, tensor, file->seed, &origin, error) : fail_memory(error);
    for (int64_t i = 0; opened && i < tensor->rows; i++) {
        origin_read(&origin, i * tensor->columns, tensor->columns, row);
        for (int64_t j = 0; j < tensor->columns; j++)
            (*out)[transpose ? j * tensor->rows + i : i * tensor->columns + j] = row[j];
    }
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
        written = tensor_writer_add(&file->writer, values, rows * tensor->columns * sizeof *values, error);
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

// It passes through fp32, which changes no value.
static bool copy_stored(WeightsFile *file, const StoredTensor *stored, Error *error) {
    float *values = malloc(2 * sizeof *values * PIECE_FLOATS);
    bool written = values || fail_memory(error);
    for (int64_t first = 0, total = stored->rows * stored->columns; written && first < total; first += PIECE_FLOATS) {
        size_t count = (size_t)min_i64(PIECE_FLOATS, total - first);
        stored_tensor_read(stored, first, (int64_t)count, values);
        dtype_from_floats(values + PIECE_FLOATS, stored->dtype, values, count);
        written = tensor_writer_add(&file->writer, values + PIECE_FLOATS, count * dtype_size(stored->dtype), error);
    }
    stored_tensor_release(stored);
    free(values);
    return written;
}

static bool is_replaced(const WeightsFile *file, const Tensor *tensor) {
    return !tensor->trainable && origin_find_in_adapter(file->source, file->layout, tensor);
}

static int list_adapter(const WeightsFile *file, TensorEntry *entries) {
    const Layout *layout = file->layout;
    int count = 0;
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
        if (tensor->trainable || is_replaced(file, tensor))
            entries[count++] = (TensorEntry){name_in_adapter(tensor), .tensor = tensor};
    // As PEFT does, an adapter stores a tied pair under both names, for a reader that parts them.
    if (layout->config.tied && is_replaced(file, layout->head))
        entries[count++] = (TensorEntry){{ADAPTER_PREFIX HEAD_TENSOR}, .tensor = layout->head};
    return count;
}

static int list_model(const Layout *layout, TensorEntry *entries) {
    int count = 0;
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
        if (!tensor->is_adapter)
            entries[count++] = (TensorEntry){name_in_model(&layout->config, tensor->name), .tensor = tensor};
    return count;
}

// Those of fp32 come first, so that every tensor is aligned for its type.
static int list_carried(const TensorList *carried, TensorEntry *entries) {
    int count = 0;
    for (int wide = 1; wide >= 0; wide--)
        for (size_t i = 0; i < carried->count; i++)
            if ((carried->tensors[i]->dtype == DTYPE_F32) == wide)
                entries[count++] = (TensorEntry){.stored = carried->tensors[i]};
    return count;
}

static bool write_entries(WeightsFile *file, const char *path, const TensorEntry *entries, int count, Error *error) {
    bool written = tensor_writer_start(&file->writer, path, entries, count, error);
    for (int i = 0; written && i < count; i++) {
        pulse_set_progress(i, count, "tensors");
        written = entries[i].tensor ? write_tensor(file, entries[i].tensor, error)
                                    : copy_stored(file, entries[i].stored, error);
    }
    if (written)
        return tensor_writer_finish(&file->writer, error);
    tensor_writer_abandon(&file->writer);
    return false;
}

bool weights_file_write(const char *path, const ModelSource *source, const Layout *layout, uint64_t seed,
                        WeightsChoice choice, Error *error) {
    WeightsFile file = {.source = source, .layout = layout, .seed = seed};
    Leftovers leftovers = {0};
    TensorEntry *entries = NULL;
    bool written =
        (choice == WEIGHTS_OF_ADAPTER || leftovers_find(source, layout, &leftovers, error)) &&
        ((entries = calloc(layout->tensor_count + 1 + leftovers.carried.count, sizeof *entries)) || fail_memory(error));
    if (written) {
        int count = choice == WEIGHTS_OF_MODEL ? list_model(layout, entries) : 0;
        count += choice == WEIGHTS_OF_ADAPTER ? list_adapter(&file, entries)
                                              : list_carried(&leftovers.carried, entries + count);
        written = write_entries(&file, path, entries, count, error);
    }
    free(entries);
    leftovers_free(&leftovers);
    return written;
}
