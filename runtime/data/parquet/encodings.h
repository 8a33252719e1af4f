// A page's values, one at a time. Whatever its encoding, a value is given as PLAIN stores it, and a boolean as a byte.
#pragma once

#include "runtime/data/parquet/file.h"
#include "runtime/data/parquet/integers.h"
#include "runtime/data/parquet/types.h"

// With the format's numbers.
enum {
    ENCODED_PLAIN,
    ENCODED_PLAIN_DICTIONARY = 2,
    ENCODED_RLE,
    ENCODED_BIT_PACKED,
    ENCODED_DELTAS,
    ENCODED_DELTA_LENGTHS,
    ENCODED_DELTA_PREFIXES,
    ENCODED_RLE_DICTIONARY,
    ENCODED_SPLIT_BYTES,
};

typedef struct {
    Buffer bytes;
    Buffer starts; // of uint32_t, where values have no one width
    uint64_t count;
} ParquetDictionary;

// Finds the values in `dictionary->bytes`.
bool parquet_dictionary_index(ParquetDictionary *dictionary, ParquetFile *file, const ParquetType *type, int64_t count,
                              Error *error);

typedef struct ValueDecoder ValueDecoder;
struct ValueDecoder {
    // The value lasts until the next call. A failure is damage, unless `built` has failed.
    bool (*next)(ValueDecoder *decoder, ParquetSpan *value);
    size_t width;
    const ParquetDictionary *dictionary;
    ParquetSpan rest;
    RunDecoder runs;
    DeltaDecoder deltas, prefixes;
    uint64_t number;
    Buffer built; // a value that lies nowhere in one piece. The owner frees it
};

bool parquet_decoder_start(ValueDecoder *decoder, const ParquetType *type, int64_t encoding, ParquetSpan bytes,
                           const ParquetDictionary *dictionary, Error *error);
