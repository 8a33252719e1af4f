#include "runtime/model/weights/weights_file.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/model/weights/leftovers.h"
#include "runtime/model/weights/tensor_writer.h"

enum { PIECE_FLOATS = 1 << 18 };

typedef struct {
    ModelValues model;
    bool merges;
    TensorWriter writer;
} WeightsFile;

// `values` has room for as many again.
static bool add_piece(WeightsFile *file, const TensorEntry *entry, float *values, int64_t count, Error *error) {
    const char *name = entry->tensor ? entry->name.text : entry->stored->name;
    return final_values_round(values + count, entry->dtype, values, (size_t)count, name, error) &&
           tensor_writer_add(&file->writer, values + count, count * dtype_size(entry->dtype), error);
}

static bool write_tensor(WeightsFile *file, const TensorEntry *entry, Error *error) {
    const Tensor *tensor = entry->tensor;
    int64_t at_once = divide_up(PIECE_FLOATS, tensor->columns);
    float *piece = malloc(2 * at_once * tensor->columns * sizeof *piece);
    FinalValues values;
    bool written =
        final_values_open(file->model, tensor, file->merges, &values, error) && (piece || fail_memory(error));
    for (int64_t first = 0; written && first < tensor->rows; first += at_once) {
        int64_t rows = min_i64(at_once, tensor->rows - first);
        final_values_read(&values, first, rows, piece);
        written = add_piece(file, entry, piece, rows * tensor->columns, error);
    }
    final_values_close(&values);
    free(piece);
    return written;
}

// It passes through fp32, which changes no value.
static bool copy_stored(WeightsFile *file, const TensorEntry *entry, Error *error) {
    const StoredTensor *stored = entry->stored;
    float *piece = malloc(2 * sizeof *piece * PIECE_FLOATS);
    bool written = piece || fail_memory(error);
    for (int64_t first = 0, total = stored->rows * stored->columns; written && first < total; first += PIECE_FLOATS) {
        int64_t count = min_i64(PIECE_FLOATS, total - first);
        stored_tensor_read(stored, first, count, piece);
        written = add_piece(file, entry, piece, count, error);
    }
    stored_tensor_release(stored);
    free(piece);
    return written;
}

static bool is_replaced(const WeightsFile *file, const Tensor *tensor) {
    return !tensor->trainable && origin_find_in_adapter(file->model.source, file->model.layout, tensor);
}

static int list_adapter(const WeightsFile *file, TensorEntry *entries) {
    const Layout *layout = file->model.layout;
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
                entries[count++] = (TensorEntry){.stored = carried->tensors[i], .dtype = carried->tensors[i]->dtype};
    return count;
}

static bool write_entries(WeightsFile *file, const char *path, const TensorEntry *entries, int count, Error *error) {
    Buffer header = {0};
    tensor_header_print(&header, entries, count);
    bool written = tensor_writer_start(&file->writer, path, &header, error);
    buffer_free(&header);
    for (int i = 0; written && i < count; i++) {
        pulse_set_progress(i, count, "tensors");
        written = (entries[i].tensor ? write_tensor : copy_stored)(file, &entries[i], error);
    }
    if (written)
        return tensor_writer_finish(&file->writer, error);
    tensor_writer_abandon(&file->writer);
    return false;
}

bool weights_file_write(const char *path, ModelValues model, WeightsChoice choice, DType dtype, Error *error) {
    const Layout *layout = model.layout;
    WeightsFile file = {.model = model, .merges = choice == WEIGHTS_OF_MODEL};
    Leftovers leftovers = {0};
    TensorEntry *entries = NULL;
    bool written =
        (choice == WEIGHTS_OF_ADAPTER || leftovers_find(model.source, layout, &leftovers, error)) &&
        ((entries = calloc(layout->tensor_count + 1 + leftovers.carried.count, sizeof *entries)) || fail_memory(error));
    if (written) {
        int count = choice == WEIGHTS_OF_MODEL ? list_model(layout, entries) : 0;
        count += choice == WEIGHTS_OF_ADAPTER ? list_adapter(&file, entries)
                                              : list_carried(&leftovers.carried, entries + count);
        for (int i = 0; dtype != DTYPE_F32 && i < count; i++)
            entries[i].dtype = dtype;
        written = write_entries(&file, path, entries, count, error);
    }
    free(entries);
    leftovers_free(&leftovers);
    return written;
}
