// The format's two ways of packing whole numbers, decoded one number at a time.
// Starting never fails, since a page of nulls may leave its values out. Bad data shows when a number is asked for.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// Bytes of a page, so PARQUET_PADDING more can be read.
typedef struct {
    const uint8_t *at;
    size_t size;
} ParquetSpan;

// Each of these moves a part from the front of `rest`, unless there is too little.
static inline bool span_take(ParquetSpan *rest, uint64_t size, ParquetSpan *part) {
    if (size > rest->size)
        return false;
    *part = (ParquetSpan){rest->at, size};
    *rest = (ParquetSpan){rest->at + size, rest->size - size};
    return true;
}

// A part that follows its length in four bytes.
static inline bool span_take_counted(ParquetSpan *rest, ParquetSpan *part) {
    uint32_t size;
    memcpy(&size, rest->at, sizeof size);
    return span_take(rest, sizeof size, part) && span_take(rest, size, part);
}

// Numbers of `width` bits, end to end.
typedef struct {
    const uint8_t *bytes;
    uint64_t bit;
    unsigned width;
} PackedBits;

static inline uint64_t packed_bits_next(PackedBits *bits) {
    unsigned __int128 word;
    memcpy(&word, bits->bytes + bits->bit / 8, sizeof word);
    uint64_t value = (uint64_t)(word >> bits->bit % 8);
    bits->bit += bits->width;
    return bits->width < 64 ? value & ((UINT64_C(1) << bits->width) - 1) : value;
}

// Runs, each of one number repeated or of packed numbers: the encoding RLE.
typedef struct {
    ParquetSpan rest;
    PackedBits bits; // has no bytes in a run that repeats
    uint64_t left, repeated;
} RunDecoder;

RunDecoder runs_start(ParquetSpan bytes, unsigned width);
// As if all the bytes were one packed run of single bits.
RunDecoder runs_of_bits(ParquetSpan bytes);
RunDecoder runs_of_zeros(void);
bool runs_open_next(RunDecoder *runs);

static inline bool runs_next(RunDecoder *runs, uint64_t *value) {
    if (!runs->left && !runs_open_next(runs))
        return false;
    runs->left--;
    *value = runs->bits.bytes ? packed_bits_next(&runs->bits) : runs->repeated;
    return true;
}

// Differences in blocks, whose miniblocks each have a width: the encoding DELTA_BINARY_PACKED.
typedef struct {
    ParquetSpan rest, widths; // of the miniblocks that the block has left
    uint64_t miniblocks, miniblock_size;
    uint64_t unopened; // numbers beyond this miniblock
    PackedBits bits;
    uint64_t left, least_difference, value;
} DeltaDecoder;

DeltaDecoder deltas_start(ParquetSpan bytes);
// Sums wrap around, so a narrower type takes the low bits.
bool deltas_next(DeltaDecoder *deltas, uint64_t *value);
// The bytes that follow the last number; none if the numbers are damaged.
ParquetSpan deltas_end(DeltaDecoder deltas);
