#include "runtime/model/weights/stored_tensor.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"

static bool is_view(const StoredTensor *tensor) {
    return tensor->column_stride != 1 || (tensor->rows > 1 && tensor->row_stride != tensor->columns);
}

// A fault may fill its whole page table from the cache, dropped pages included, so pages go a table at a time.
static int64_t table_span(void) {
    return (int64_t)getpagesize() * getpagesize() / (int64_t)sizeof(void *);
}

// From the table that has `from`, to the one before that which has `from + bytes`.
static void drop_passed(const StoredTensor *tensor, const char *from, int64_t bytes) {
    const MappedFile *file = &tensor->file;
    int64_t span = table_span(), base = (intptr_t)file->data, start = (intptr_t)from;
    int64_t begin = max_i64(start - start % span - base, 0);
    int64_t end = min_i64((start + bytes) / span * span - base, (int64_t)file->size);
    if (begin < end)
        madvise((void *)(file->data + begin), (size_t)(end - begin), MADV_DONTNEED);
}

static void drop_all(const StoredTensor *tensor, const char *from, int64_t bytes) {
    drop_passed(tensor, from, bytes + table_span());
}

enum { BAND_COLUMNS = 32 };

static void read_within_row(const StoredTensor *tensor, int64_t row, int64_t column, int64_t count, float *out) {
    char gathered[BAND_COLUMNS * sizeof(float)];
    size_t size = dtype_size(tensor->dtype), step = tensor->column_stride * size;
    const char *from = tensor->data + row * tensor->row_stride * size + column * step;
    for (int64_t i = 0; i < count; i++)
        if (size == 2) // a constant size makes the copy one instruction
            memcpy(gathered + 2 * i, from + i * step, 2);
        else
            memcpy(gathered + 4 * i, from + i * step, 4);
    dtype_to_floats(out, gathered, tensor->dtype, (size_t)count);
}

// Goes down one band of columns at a time, in which the rows of a transposed matrix share their cache lines.
static void read_view(const StoredTensor *tensor, int64_t first, int64_t count, float *out) {
    int64_t columns = tensor->columns, end = first + count;
    for (int64_t band = 0; band < columns; band += BAND_COLUMNS)
        for (int64_t row = first / columns; row * columns < end; row++) {
            int64_t start = max_i64(first, row * columns + band);
            int64_t stop = min_i64(end, row * columns + min_i64(band + BAND_COLUMNS, columns));
            if (start < stop)
                read_within_row(tensor, row, start - row * columns, stop - start, out + (start - first));
        }
}

void stored_tensor_read(const StoredTensor *tensor, int64_t first, int64_t count, float *out) {
    size_t size = dtype_size(tensor->dtype);
    if (tensor->nf4) {
        nf4_read(&tensor->nf4->values, first, count, out);
    } else if (is_view(tensor)) {
        read_view(tensor, first, count, out);
    } else {
        dtype_to_floats(out, tensor->data + first * size, tensor->dtype, (size_t)count);
        drop_passed(tensor, tensor->data + first * size, count * (int64_t)size);
    }
}

void stored_tensor_release(const StoredTensor *tensor) {
    if (tensor->nf4) {
        const Nf4 *values = &tensor->nf4->values;
        int64_t blocks = divide_up(tensor->rows * tensor->columns, NF4_BLOCK);
        drop_all(tensor, tensor->data, tensor->bytes);
        drop_all(tensor, values->scales, values->scale_book ? blocks : blocks * (int64_t)sizeof(float));
    } else if (tensor->is_float) {
        int64_t last = (tensor->rows - 1) * tensor->row_stride + (tensor->columns - 1) * tensor->column_stride;
        drop_all(tensor, tensor->data, (last + 1) * (int64_t)dtype_size(tensor->dtype));
    }
}

void stored_tensor_free(StoredTensor *tensor) {
    free(tensor->name);
    free(tensor->nf4);
}
