#include "runtime/data/parquet/integers.h"

static const uint8_t NO_BITS[sizeof(unsigned __int128)];

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static bool take_varint(ParquetSpan *rest, uint64_t *value) {
    *value = 0;
    ParquetSpan byte;
    for (int shift = 0; shift < 64 && span_take(rest, 1, &byte); shift += 7) {
        *value |= (uint64_t)(*byte.at & 0x7f) << shift;
        if (*byte.at < 0x80)
            return true;
    }
    return false;
}

static bool take_zigzag(ParquetSpan *rest, uint64_t *value) {
    bool taken = take_varint(rest, value);
    *value = (*value >> 1) ^ -(*value & 1);
    return taken;
}

// Takes `count` numbers, a multiple of 8, and returns how many are there: some writers do not pad the last ones.
static uint64_t take_packed(ParquetSpan *rest, uint64_t count, PackedBits *bits) {
    ParquetSpan bytes = {0};
    span_take(rest, least(count / 8 * bits->width, rest->size), &bytes);
    *bits = (PackedBits){bytes.at, 0, bits->width};
    return bits->width ? bytes.size * 8 / bits->width : count;
}

// Runs

RunDecoder runs_start(ParquetSpan bytes, unsigned width) {
    return width <= 32 ? (RunDecoder){.rest = bytes, .bits.width = width} : (RunDecoder){0};
}

RunDecoder runs_of_bits(ParquetSpan bytes) {
    return (RunDecoder){.bits = {bytes.at, 0, 1}, .left = 8 * bytes.size};
}

RunDecoder runs_of_zeros(void) {
    return (RunDecoder){.left = UINT64_MAX};
}

bool runs_open_next(RunDecoder *runs) {
    for (uint64_t header; !runs->left;) {
        if (!take_varint(&runs->rest, &header) || header > UINT32_MAX)
            return false;
        if (header & 1) {
            runs->left = take_packed(&runs->rest, header / 2 * 8, &runs->bits);
            continue;
        }
        ParquetSpan number;
        if (!span_take(&runs->rest, (runs->bits.width + 7) / 8, &number))
            return false;
        runs->bits.bytes = NULL;
        runs->left = header / 2;
        runs->repeated = 0;
        memcpy(&runs->repeated, number.at, number.size);
    }
    return true;
}

// Deltas

DeltaDecoder deltas_start(ParquetSpan bytes) {
    DeltaDecoder deltas = {.rest = bytes, .bits.bytes = NO_BITS};
    uint64_t block_size, count;
    if (!take_varint(&deltas.rest, &block_size) || !take_varint(&deltas.rest, &deltas.miniblocks) ||
        !take_varint(&deltas.rest, &count) || !take_zigzag(&deltas.rest, &deltas.value) || block_size > UINT32_MAX ||
        deltas.miniblocks == 0 || deltas.miniblocks > block_size || block_size % (8 * deltas.miniblocks))
        return (DeltaDecoder){.rest = {bytes.at, 0}};
    deltas.miniblock_size = block_size / deltas.miniblocks;
    deltas.left = count > 0; // the header's number, as a miniblock of one that adds nothing
    deltas.unopened = count - deltas.left;
    return deltas;
}

static bool open_miniblock(DeltaDecoder *deltas) {
    if (!deltas->unopened)
        return false;
    if (!deltas->widths.size && !(take_zigzag(&deltas->rest, &deltas->least_difference) &&
                                  span_take(&deltas->rest, deltas->miniblocks, &deltas->widths)))
        return false;
    ParquetSpan width;
    if (!span_take(&deltas->widths, 1, &width) || (deltas->bits.width = *width.at) > 64)
        return false;
    deltas->left = least(deltas->miniblock_size, deltas->unopened);
    deltas->unopened -= deltas->left;
    return take_packed(&deltas->rest, deltas->miniblock_size, &deltas->bits) >= deltas->left;
}

bool deltas_next(DeltaDecoder *deltas, uint64_t *value) {
    if (!deltas->left && !open_miniblock(deltas))
        return false;
    deltas->left--;
    *value = deltas->value += deltas->least_difference + packed_bits_next(&deltas->bits);
    return true;
}

ParquetSpan deltas_end(DeltaDecoder deltas) {
    while (deltas.unopened)
        if (!open_miniblock(&deltas))
            return (ParquetSpan){deltas.rest.at, 0};
    return deltas.rest;
}
