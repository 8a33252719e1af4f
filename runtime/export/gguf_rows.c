#include "runtime/export/gguf_rows.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/export/gguf_settings.h"
#include "runtime/model/families/rope_config.h"

static bool is_transposed(const GgufRows *rows) {
    return rows->tensor->tensor && rows->layout->input_major && rows->tensor->tensor->is_linear;
}

// A pair that does not turn gets a divisor that is merely huge.
static void compute_divisors(const ModelConfig *config, int set, float *out) {
    static const float STILL = 1e30F;
    const RopeConfig *rope = &config->ropes[LAYER_FULL];
    for (int pair = 0; pair < rope->size / 2; pair++)
        out[pair] = gguf_needs_divisors(config)
                        ? fminf(rope_unscaled_frequency(rope, pair) / rope->frequencies[set][pair], STILL)
                        : 1;
}

bool gguf_rows_open(ModelValues model, const GgufTensor *tensor, GgufRows *rows, Error *error) {
    const GgufEntry *entry = &tensor->entry;
    *rows = (GgufRows){.layout = model.layout, .tensor = tensor};
    size_t columns = (size_t)entry->columns;
    rows->stored = calloc(is_transposed(rows) ? columns * entry->rows : columns, sizeof(float));
    rows->row = calloc(columns, sizeof(float));
    if (!rows->stored || !rows->row)
        return fail_memory(error);
    if (!tensor->tensor)
        compute_divisors(&model.layout->config, tensor->frequency_set, rows->stored);
    else if (!final_values_open(model, tensor->tensor, true, &rows->values, error))
        return false;
    for (int row = 0; is_transposed(rows) && row < entry->columns; row++)
        final_values_read(&rows->values, row, 1, rows->stored + (size_t)row * entry->rows);
    return true;
}

// Where the file's element of that index is stored.
static int stored_index(Regrouping order, int index) {
    if (!order.outer || index < order.start)
        return index;
    int within = (index - order.start) % (order.outer * order.inner * order.unit), group = within / order.unit;
    return index + (group % order.outer * order.inner + group / order.outer - group) * order.unit;
}

static void adjust(const GgufTensor *tensor, int row, float *values) {
    const GgufChange *change = &tensor->change;
    for (int column = 0; column < tensor->entry.columns; column++) {
        bool is_scaled = (tensor->entry.is_matrix ? row : column) < change->scaled_outputs;
        float value = (values[column] + change->offset) * (is_scaled ? change->scale : 1);
        values[column] = change->is_log_rate ? -expf(value) : value;
    }
}

const float *gguf_rows_read(GgufRows *rows, int row) {
    const GgufTensor *tensor = rows->tensor;
    const GgufEntry *entry = &tensor->entry;
    const GgufChange *change = &tensor->change;
    int stored_row = entry->is_matrix ? stored_index(change->outputs, row) : 0;
    Regrouping across = entry->is_matrix ? change->inputs : change->outputs;
    const float *first = rows->stored + (is_transposed(rows) ? stored_row : 0);
    size_t stride = is_transposed(rows) ? (size_t)entry->rows : 1;
    if (tensor->tensor && !is_transposed(rows))
        final_values_read(&rows->values, stored_row, 1, rows->stored);
    for (int column = 0; column < entry->columns; column++)
        rows->row[column] = first[stored_index(across, column) * stride];
    if (change->offset != 0 || change->scaled_outputs || change->is_log_rate)
        adjust(tensor, row, rows->row);
    return rows->row;
}

void gguf_rows_close(GgufRows *rows) {
    final_values_close(&rows->values);
    free(rows->stored);
    free(rows->row);
}
