#include "runtime/model/weights/stored_tensor.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"

static bool is_view(const StoredTensor *tensor) {
    return tensor->column_stride != 1 || (tensor->rows > 1 && tensor->row_stride != tensor->columns);
}

static void drop_pages(const StoredTensor *tensor, int64_t first, int64_t count) {
    const char *from = tensor->data + first * dtype_size(tensor->dtype);
    size_t bytes = count * dtype_size(tensor->dtype);
    if (tensor->is_mapped && bytes >= 1 << 18) {
        size_t lead = (uintptr_t)from % (size_t)getpagesize();
        madvise((void *)(from - lead), lead + bytes, MADV_DONTNEED);
    }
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
    if (is_view(tensor)) {
        read_view(tensor, first, count, out);
        return;
    }
    dtype_to_floats(out, tensor->data + first * dtype_size(tensor->dtype), tensor->dtype, (size_t)count);
    drop_pages(tensor, first, count);
}

void stored_tensor_release(const StoredTensor *tensor) {
    if (tensor->is_float && is_view(tensor))
        drop_pages(tensor, 0,
                   (tensor->rows - 1) * tensor->row_stride + (tensor->columns - 1) * tensor->column_stride + 1);
}
