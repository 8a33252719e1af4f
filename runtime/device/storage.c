#include "runtime/device/storage.h"

#include "runtime/common/base/arithmetic.h"

int64_t storage_bytes(Storage storage, int64_t count) {
    return storage_is_nf4(storage) ? nf4_bytes(count, storage == STORAGE_NESTED_NF4)
                                   : count * (int64_t)dtype_size((DType)storage);
}

const PackedPart *packed_part(const PackedMatrix *matrix, int64_t *row) {
    const PackedPart *part = matrix->parts;
    for (; *row >= part->rows; part++)
        *row -= part->rows;
    return part;
}

Nf4 packed_nf4(const PackedMatrix *matrix, const PackedPart *part) {
    return nf4_at(part->data, (int64_t)part->rows * matrix->columns, part->storage == STORAGE_NESTED_NF4);
}

static void read_within_part(const PackedMatrix *matrix, const PackedPart *part, Rectangle area, Nf4Reader *read_nf4,
                             float *out) {
    Nf4 nf4 = storage_is_nf4(part->storage) ? packed_nf4(matrix, part) : (Nf4){0};
    for (int64_t row = area.row; row < area.row + area.rows; row++, out += area.columns) {
        int64_t first = row * matrix->columns + area.column;
        if (nf4.codes)
            read_nf4(&nf4, first, area.columns, out);
        else
            dtype_to_floats(out, (const char *)part->data + storage_bytes(part->storage, first), (DType)part->storage,
                            (size_t)area.columns);
    }
}

void packed_read(const PackedMatrix *matrix, Rectangle area, Nf4Reader *read_nf4, float *out) {
    while (area.rows > 0) {
        Rectangle within = area;
        const PackedPart *part = packed_part(matrix, &within.row);
        within.rows = (int)min_i64(area.rows, part->rows - within.row);
        read_within_part(matrix, part, within, read_nf4, out);
        out += (int64_t)within.rows * area.columns;
        area.row += within.rows;
        area.rows -= within.rows;
    }
}
