// How a weight is kept in memory: in an element type, or in four bits.
#pragma once

#include "runtime/device/dtype.h"
#include "runtime/device/nf4.h"

typedef enum {
    STORAGE_F32 = DTYPE_F32,
    STORAGE_BF16 = DTYPE_BF16,
    STORAGE_F16 = DTYPE_F16,
    STORAGE_NF4,
    STORAGE_NESTED_NF4,
} Storage;

static inline bool storage_is_nf4(Storage storage) {
    return storage >= STORAGE_NF4;
}

int64_t storage_bytes(Storage storage, int64_t count);

typedef struct {
    const void *data; // aligned for floats, or for its element
    Storage storage;
    int rows;
} PackedPart;

enum { MAX_PACKED_PARTS = 4 };

// A dense matrix that is not, or not all, in the compute type. Its parts lie one below the other.
typedef struct {
    PackedPart parts[MAX_PACKED_PARTS];
    int part_count, columns;
} PackedMatrix;

// Rows row .. row + rows, and likewise columns.
typedef struct {
    int64_t row, column;
    int rows, columns;
} Rectangle;

// The part that has row `*row`, which is then counted from the part's start.
const PackedPart *packed_part(const PackedMatrix *matrix, int64_t *row);
Nf4 packed_nf4(const PackedMatrix *matrix, const PackedPart *part);
// On the host. `out` is [rows, columns]. `read_nf4` is nf4_read, or a faster one.
void packed_read(const PackedMatrix *matrix, Rectangle area, Nf4Reader *read_nf4, float *out);
