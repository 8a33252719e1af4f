// Lists of cache lines for a kernel to ask for one at a time, between its arithmetic. Asking for them all at once
// would hold up the loads that the kernel itself needs.
#pragma once

#include "runtime/common/base/arithmetic.h"
#include "runtime/device/backend.h"
#include "runtime/device/cpu/kernels/vector.h"

// Part of a stored matrix.
typedef struct {
    const float *first;
    int64_t stride;
    int rows, columns;
} Region;

// The memory that holds part of `b`, for fetching. Of a packed matrix it is near enough: no address need be valid.
static Region memory_of_b(const Matmul *op, Rectangle area) {
    if (!op->packed_b)
        return (Region){(const float *)op->b + area.row * op->b_stride + area.column, op->b_stride, area.rows,
                        area.columns};
    const PackedPart *part = packed_part(op->packed_b, &area.row);
    bool is_nf4 = storage_is_nf4(part->storage);
    const float *b = is_nf4 ? (const float *)packed_nf4(op->packed_b, part).codes : part->data;
    int per_float = is_nf4 ? 8 : (int)(sizeof *b / dtype_size((DType)part->storage));
    return (Region){b + (area.row * op->b_stride + area.column) / per_float, op->b_stride / per_float, area.rows,
                    (int)divide_up(area.columns, per_float)};
}

// A region whose rows are dealt out to several lists.
typedef struct {
    Region rest;
    int share;
} Lines;

static Lines lines_of(Region region, int64_t lists) {
    return (Lines){region, (int)divide_up(region.rows, lists)};
}

// Appends a share of addresses, or fewer if the list reaches `limit`. The last row may run past that, by its own lines
// and LINE more.
INLINE const float **list_lines(const float **to, const float **limit, Lines *lines) {
    typedef uintptr_t Addresses __attribute__((vector_size(LANES * 4), aligned(8), may_alias));
    enum { WIDTH = sizeof(Addresses) / sizeof(uintptr_t) };
    static const uintptr_t offsets[] = {0, 64, 128, 192, 256, 320, 384, 448};
    Region rest = lines->rest;
    int count = (rest.columns + LINE - 1) / LINE;
    for (int row = 0; row < lines->share && rest.rows > 0 && to < limit; row++) {
        for (int i = 0; i < count; i += WIDTH)
            *(Addresses *)(to + i) = *(const Addresses *)offsets + (uintptr_t)(rest.first + i * LINE);
        to += count;
        rest.first += rest.stride;
        rest.rows--;
    }
    lines->rest = rest;
    return to;
}

// What is left of a list.
typedef struct {
    const float *const *next, *const *end;
} Fetches;

// What is read soon, in order of urgency.
typedef struct {
    Lines out, a, b;
} Upcoming;

// Fills a list with the next share of each.
INLINE Fetches list_upcoming(const float **list, const float **limit, Upcoming *upcoming) {
    const float **end = list_lines(list, limit, &upcoming->out);
    end = list_lines(end, limit, &upcoming->a);
    return (Fetches){list, list_lines(end, limit, &upcoming->b)};
}

INLINE void fetch_next(Fetches *fetches) {
    if (__builtin_expect(fetches->next < fetches->end, 0))
        fetch(*fetches->next++);
}
