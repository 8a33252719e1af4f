#include "tests/ops/pieces.h"

#include "runtime/common/base/arithmetic.h"

static int rows_in_pass(const Passes *passes) {
    static const int SIZES[] = {3, 1, MOST_PASS_ROWS, 1, 1, 18};
    return (int)min_i64(SIZES[passes->number % COUNT_OF(SIZES)], passes->slots->count - passes->first_row);
}

// Writes the pass's starts on the host as it goes.
bool passes_next(Passes *passes) {
    passes->first_row += passes->pieces.rows;
    int first = passes->first_row, rows = rows_in_pass(passes);
    const double *positions = passes->positions->values + first;
    double *starts = passes->starts->values + passes->used_starts;
    Pieces pieces = {(int32_t *)passes->starts->device + passes->used_starts, (int32_t *)passes->slots->device + first,
                     (int32_t *)passes->positions->device + first, .rows = rows};
    for (int row = 0; row < rows; row++) {
        if (row == 0 || positions[row] == 0)
            starts[pieces.count++] = row;
        starts[pieces.count] = row + 1;
        pieces.longest = (int)max_i64(pieces.longest, row + 1 - (int)starts[pieces.count - 1]);
        pieces.furthest = (int)max_i64(pieces.furthest, (int)positions[row]);
    }
    passes->used_starts += pieces.count + 1;
    passes->number++;
    passes->pieces = pieces;
    return rows > 0;
}

Passes passes_plan(Trial *trial, const int *lengths) {
    Passes passes = {.trial = trial};
    int rows = 0;
    while (lengths[passes.examples])
        rows += lengths[passes.examples++];
    passes.slots = tensor_output(trial, "slots", INT32, rows);
    passes.positions = tensor_output(trial, "positions of pieces", INT32, rows);
    passes.starts = tensor_output(trial, "starts of pieces", INT32, 2 * rows);
    for (int example = 0, row = 0; example < passes.examples; example++)
        for (int position = 0; position < lengths[example]; position++, row++) {
            passes.slots->values[row] = passes.examples - 1 - example;
            passes.positions->values[row] = position;
        }
    for (Passes rehearsal = passes; passes_next(&rehearsal);)
        continue;
    tensor_upload(trial, passes.slots);
    tensor_upload(trial, passes.positions);
    tensor_upload(trial, passes.starts);
    return passes;
}

void *passes_rows(const Passes *passes, const void *matrix, int stride) {
    return (char *)matrix + (size_t)passes->first_row * stride * dtype_size(passes->trial->backend->dtype);
}

void *passes_cache(const Passes *passes, Element element, int64_t per_slot) {
    Tensor *cache = tensor_output(passes->trial, "cache", element, passes->examples * per_slot);
    cache->scratch = true;
    return cache->device;
}
