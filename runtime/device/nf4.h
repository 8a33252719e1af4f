// NF4, as bitsandbytes makes it. A run of values is cut into blocks; each value is its block's scale times one of 16
// codes. With double quantization ("nested") the scales are in turn bytes that index a book, in groups with a scale.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { NF4_BLOCK = 64, NF4_CODES = 16, NF4_GROUP = 256, NF4_SCALE_CODES = 256 };

// Where the parts lie, in memory or in a file. Floats need not be aligned for the functions here.
typedef struct {
    const void *book;     // [NF4_CODES] floats
    const uint8_t *codes; // two values in a byte, the first in the high half
    const void *scales;   // for each block a float, or a byte if nested
    // NULL unless nested: scale = scale_book[byte] * group_scales[block / NF4_GROUP] + *scale_offset
    const void *scale_book, *group_scales, *scale_offset;
} Nf4;

// In memory the parts lie together, each aligned for floats.
int64_t nf4_bytes(int64_t count, bool nested);
Nf4 nf4_at(const void *memory, int64_t count, bool nested);

float nf4_scale(const Nf4 *values, int64_t block);
typedef void Nf4Reader(const Nf4 *values, int64_t first, int64_t count, float *out);
Nf4Reader nf4_read;
// Brings the parts together in `memory`.
void nf4_copy(void *memory, const Nf4 *values, int64_t count);

// Quantizing takes two steps, since nested scales depend on all of the values. The first may go in pieces, each of
// which starts a block. `memory` starts zeroed, and `scales` has a float for each block.
typedef struct {
    void *memory;
    float *scales;
    int64_t count;
    bool nested;
} Nf4Writer;

void nf4_write(const Nf4Writer *writer, int64_t first, int64_t count, const float *values);
void nf4_finish(const Nf4Writer *writer);
