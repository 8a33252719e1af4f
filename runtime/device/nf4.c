// Every rounding here is one that bitsandbytes makes on a CPU, so the order of the arithmetic must stay.
#include "runtime/device/nf4.h"

#include <math.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/error.h"

static const float BOOK[NF4_CODES] = {
    -1.0F,
    -0.6961928009986877F,
    -0.5250730514526367F,
    -0.39491748809814453F,
    -0.28444138169288635F,
    -0.18477343022823334F,
    -0.09105003625154495F,
    0.0F,
    0.07958029955625534F,
    0.16093020141124725F,
    0.24611230194568634F,
    0.33791524171829224F,
    0.44070982933044434F,
    0.5626170039176941F,
    0.7229568362236023F,
    1.0F,
};

// Byte offsets of the parts. The book comes first.
typedef struct {
    int64_t codes, scale_book, scale_offset, group_scales, scales, end;
} Nf4Offsets;

static Nf4Offsets offsets_of(int64_t count, bool nested) {
    const int64_t size = sizeof(float), blocks = divide_up(count, NF4_BLOCK);
    Nf4Offsets at = {.codes = sizeof BOOK};
    at.scale_book = at.codes + blocks * NF4_BLOCK / 2;
    at.scale_offset = at.scale_book + NF4_SCALE_CODES * size;
    at.group_scales = at.scale_offset + size;
    at.scales = nested ? at.group_scales + divide_up(blocks, NF4_GROUP) * size : at.scale_book;
    at.end = at.scales + (nested ? round_up(blocks, size) : blocks * size);
    return at;
}

int64_t nf4_bytes(int64_t count, bool nested) {
    return offsets_of(count, nested).end;
}

Nf4 nf4_at(const void *memory, int64_t count, bool nested) {
    const uint8_t *start = memory;
    Nf4Offsets at = offsets_of(count, nested);
    Nf4 values = {.book = start, .codes = start + at.codes, .scales = start + at.scales};
    if (nested) {
        values.scale_book = start + at.scale_book;
        values.group_scales = start + at.group_scales;
        values.scale_offset = start + at.scale_offset;
    }
    return values;
}

void nf4_copy(void *memory, const Nf4 *values, int64_t count) {
    char *start = memory;
    bool nested = values->scale_book;
    Nf4Offsets at = offsets_of(count, nested);
    size_t blocks = (size_t)divide_up(count, NF4_BLOCK);
    memcpy(start, values->book, sizeof BOOK);
    memcpy(start + at.codes, values->codes, (size_t)divide_up(count, 2));
    memcpy(start + at.scales, values->scales, nested ? blocks : blocks * sizeof(float));
    if (!nested)
        return;
    memcpy(start + at.scale_book, values->scale_book, NF4_SCALE_CODES * sizeof(float));
    memcpy(start + at.scale_offset, values->scale_offset, sizeof(float));
    memcpy(start + at.group_scales, values->group_scales, (size_t)(at.scales - at.group_scales));
}

// Reading

static float float_at(const void *floats, int64_t index) {
    float value;
    memcpy(&value, (const char *)floats + index * sizeof value, sizeof value);
    return value;
}

float nf4_scale(const Nf4 *values, int64_t block) {
    if (!values->scale_book)
        return float_at(values->scales, block);
    uint8_t code = ((const uint8_t *)values->scales)[block];
    return float_at(values->scale_book, code) * float_at(values->group_scales, block / NF4_GROUP) +
           float_at(values->scale_offset, 0);
}

void nf4_read(const Nf4 *values, int64_t first, int64_t count, float *out) {
    const uint8_t *codes = values->codes;
    for (int64_t at = first, end = first + count; at < end;) {
        int64_t block = at / NF4_BLOCK, stop = min_i64(end, (block + 1) * NF4_BLOCK);
        float scaled[NF4_CODES], scale = nf4_scale(values, block);
        for (int code = 0; code < NF4_CODES; code++)
            scaled[code] = float_at(values->book, code) * scale;
        if (at % 2)
            *out++ = scaled[codes[at++ / 2] & 15];
        for (const uint8_t *pair = codes + at / 2; at + 1 < stop; at += 2, pair++) {
            *out++ = scaled[*pair >> 4];
            *out++ = scaled[*pair & 15];
        }
        if (at < stop)
            *out++ = scaled[codes[at++ / 2] >> 4];
    }
}

// Writing

// Compared as integers, so that the loop is vectorized and a NaN is the largest, as it is in PyTorch.
static float largest_magnitude(const float *values, int64_t count) {
    int32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        bits &= INT32_MAX;
        largest = bits > largest ? bits : largest;
    }
    return float_at(&largest, 0);
}

// Returns the block's scale. A short last block is divided by it, and the others multiplied by its reciprocal.
static float write_block(uint8_t *codes, const float *values, int count) {
    float largest = largest_magnitude(values, count), divisor = largest < 1e-38F ? 1e-38F : largest;
    float scaled[NF4_BLOCK] = {0};
    for (int i = 0; i < count; i++)
        scaled[i] = count == NF4_BLOCK ? values[i] * (1 / divisor) : values[i] / divisor;
    int32_t nearest[NF4_BLOCK];
    for (int i = 0; i < NF4_BLOCK; i++) {
        nearest[i] = 0;
        for (int code = 1; code < NF4_CODES; code++)
            nearest[i] += scaled[i] > (BOOK[code - 1] + BOOK[code]) / 2;
    }
    for (int64_t i = 0; i < divide_up(count, 2); i++)
        codes[i] = (uint8_t)(nearest[2 * i] << 4 | nearest[2 * i + 1]);
    return count == NF4_BLOCK ? largest : divisor;
}

void nf4_write(const Nf4Writer *writer, int64_t first, int64_t count, const float *values) {
    uint8_t *codes = (uint8_t *)writer->memory + offsets_of(writer->count, writer->nested).codes;
    for (int64_t at = first, end = first + count; at < end; at += NF4_BLOCK)
        writer->scales[at / NF4_BLOCK] =
            write_block(codes + at / 2, values + (at - first), (int)min_i64(NF4_BLOCK, end - at));
}

// One of the bounds that cut 0.1 .. 1 into equal parts, counted from the nearer end.
static float bound_of(int index, int parts) {
    float step = (1 - 0.1F) / (float)parts;
    return index < (parts + 1) / 2 ? fmaf(step, (float)index, 0.1F) : fmaf(-step, (float)(parts - index), 1);
}

// In rising order: 0, 1, and with either sign the middles of 2^d equal parts of the decade below 10^(d - 6).
static void make_scale_book(float book[NF4_SCALE_CODES]) {
    static const float DECADES[] = {1e-6F, 1e-5F, 1e-4F, 1e-3F, 1e-2F, 1e-1F, 1};
    float *zero = book + NF4_SCALE_CODES / 2 - 1;
    for (int decade = 0; decade < (int)COUNT_OF(DECADES); decade++)
        for (int parts = 1 << decade, part = 0; part < parts; part++) {
            zero[parts + part] = DECADES[decade] * ((bound_of(part, parts) + bound_of(part + 1, parts)) / 2);
            zero[-parts - part] = -zero[parts + part];
        }
    *zero = 0;
    book[NF4_SCALE_CODES - 1] = 1;
}

// The nearest code, once the value is rounded to one of 65,536 steps from -1 to 1.
static uint8_t scale_code(const float book[NF4_SCALE_CODES], float value) {
    const float steps = 65535;
    float stepped = -1 + 2 * floorf((fmaxf(-1, fminf(value, 1)) + 1) / 2 * steps + 0.5F) / steps;
    int code = 0;
    for (int stride = NF4_SCALE_CODES / 2; stride > 0; stride /= 2)
        if (stepped > (book[code + stride - 1] + book[code + stride]) / 2)
            code += stride;
    return (uint8_t)code;
}

static void nest_scales(const Nf4Writer *writer, int64_t blocks, Nf4Offsets at) {
    uint8_t *memory = writer->memory;
    float *book = (float *)(memory + at.scale_book), *group_scales = (float *)(memory + at.group_scales);
    float *scales = writer->scales;
    double sum = 0;
    for (int64_t block = 0; block < blocks; block++)
        sum += scales[block];
    float mean = *(float *)(memory + at.scale_offset) = (float)(sum / (double)blocks);
    for (int64_t block = 0; block < blocks; block++)
        scales[block] -= mean;
    make_scale_book(book);
    for (int64_t first = 0; first < blocks; first += NF4_GROUP) {
        int64_t count = min_i64(NF4_GROUP, blocks - first);
        float largest = group_scales[first / NF4_GROUP] = largest_magnitude(scales + first, count);
        for (int64_t block = first; largest > 0 && block < first + count; block++)
            memory[at.scales + block] = scale_code(book, scales[block] * (1 / largest));
    }
}

void nf4_finish(const Nf4Writer *writer) {
    Nf4Offsets at = offsets_of(writer->count, writer->nested);
    int64_t blocks = divide_up(writer->count, NF4_BLOCK);
    memcpy(writer->memory, BOOK, sizeof BOOK);
    if (writer->nested)
        nest_scales(writer, blocks, at);
    else
        memcpy((char *)writer->memory + at.scales, writer->scales, (size_t)blocks * sizeof(float));
}
