#include "runtime/data/parquet/encodings.h"

bool parquet_dictionary_index(ParquetDictionary *dictionary, ParquetFile *file, const ParquetType *type, int64_t count,
                              Error *error) {
    static const char TOO_SHORT[] = "a dictionary lacks some of its values";
    ParquetSpan rest = {(const uint8_t *)dictionary->bytes.data, dictionary->bytes.length}, value;
    if ((uint64_t)count > rest.size / (type->width ? (size_t)type->width : sizeof(uint32_t)))
        return fail_damaged(error, TOO_SHORT);
    if (!type->width) {
        if (!parquet_file_hold(file, &dictionary->starts, (size_t)count * sizeof(uint32_t), error))
            return false;
        for (int64_t i = 0; i < count; i++) {
            ((uint32_t *)dictionary->starts.data)[i] = (uint32_t)(dictionary->bytes.length - rest.size);
            if (!span_take_counted(&rest, &value))
                return fail_damaged(error, TOO_SHORT);
        }
    }
    dictionary->count = (uint64_t)count;
    return true;
}

static bool next_plain(ValueDecoder *decoder, ParquetSpan *value) {
    return decoder->width ? span_take(&decoder->rest, decoder->width, value) : span_take_counted(&decoder->rest, value);
}

static bool next_from_dictionary(ValueDecoder *decoder, ParquetSpan *value) {
    const ParquetDictionary *dictionary = decoder->dictionary;
    uint64_t index;
    if (!runs_next(&decoder->runs, &index) || index >= dictionary->count)
        return false;
    size_t start = decoder->width ? index * decoder->width : ((const uint32_t *)dictionary->starts.data)[index];
    decoder->rest = (ParquetSpan){(const uint8_t *)dictionary->bytes.data + start, dictionary->bytes.length - start};
    return next_plain(decoder, value);
}

static bool next_boolean(ValueDecoder *decoder, ParquetSpan *value) {
    *value = (ParquetSpan){(const uint8_t *)&decoder->number, 1};
    return runs_next(&decoder->runs, &decoder->number) && decoder->number <= 1;
}

static bool next_delta(ValueDecoder *decoder, ParquetSpan *value) {
    *value = (ParquetSpan){(const uint8_t *)&decoder->number, decoder->width};
    return deltas_next(&decoder->deltas, &decoder->number);
}

static bool next_by_length(ValueDecoder *decoder, ParquetSpan *value) {
    uint64_t length;
    return deltas_next(&decoder->deltas, &length) && span_take(&decoder->rest, (uint32_t)length, value);
}

// Each value starts with some of the one before.
static bool next_by_prefix(ValueDecoder *decoder, ParquetSpan *value) {
    Buffer *built = &decoder->built;
    uint64_t shared;
    ParquetSpan suffix;
    if (!deltas_next(&decoder->prefixes, &shared) || (uint32_t)shared > built->length ||
        !next_by_length(decoder, &suffix))
        return false;
    built->length = (uint32_t)shared;
    buffer_append(built, suffix.at, suffix.size);
    *value = (ParquetSpan){(const uint8_t *)built->data, built->length};
    return !built->failed && (!decoder->width || value->size == decoder->width);
}

// The page has every value's first byte, then every value's second, and so on.
static bool next_split(ValueDecoder *decoder, ParquetSpan *value) {
    size_t count = decoder->rest.size / decoder->width;
    if (decoder->number >= count || decoder->rest.size % decoder->width ||
        !buffer_reserve(&decoder->built, decoder->width))
        return false;
    uint8_t *bytes = (uint8_t *)decoder->built.data;
    for (size_t i = 0; i < decoder->width; i++)
        bytes[i] = decoder->rest.at[i * count + decoder->number];
    decoder->number++;
    *value = (ParquetSpan){bytes, decoder->width};
    return true;
}

static void start_lengths(ValueDecoder *decoder, ParquetSpan bytes) {
    decoder->deltas = deltas_start(bytes);
    decoder->rest = deltas_end(decoder->deltas);
}

bool parquet_decoder_start(ValueDecoder *decoder, const ParquetType *type, int64_t encoding, ParquetSpan bytes,
                           const ParquetDictionary *dictionary, Error *error) {
    ParquetStorage storage = type->storage;
    ParquetSpan part;
    buffer_free(&decoder->built);
    *decoder = (ValueDecoder){.width = (size_t)type->width, .dictionary = dictionary, .rest = bytes};
    if (storage == STORED_BOOLEAN) {
        if (encoding == ENCODED_PLAIN)
            decoder->runs = runs_of_bits(bytes);
        else if (span_take_counted(&bytes, &part))
            decoder->runs = runs_start(part, 1);
        decoder->next = encoding == ENCODED_PLAIN || encoding == ENCODED_RLE ? next_boolean : NULL;
    } else if (encoding == ENCODED_PLAIN) {
        decoder->next = next_plain;
    } else if (encoding == ENCODED_PLAIN_DICTIONARY || encoding == ENCODED_RLE_DICTIONARY) {
        if (span_take(&bytes, 1, &part))
            decoder->runs = runs_start(bytes, *part.at);
        decoder->next = next_from_dictionary;
    } else if (encoding == ENCODED_DELTAS && (storage == STORED_INT32 || storage == STORED_INT64)) {
        decoder->deltas = deltas_start(bytes);
        decoder->next = next_delta;
    } else if (encoding == ENCODED_DELTA_LENGTHS && storage == STORED_BYTES) {
        start_lengths(decoder, bytes);
        decoder->next = next_by_length;
    } else if (encoding == ENCODED_DELTA_PREFIXES && (storage == STORED_BYTES || storage == STORED_FIXED_BYTES)) {
        decoder->prefixes = deltas_start(bytes);
        start_lengths(decoder, deltas_end(decoder->prefixes));
        decoder->next = next_by_prefix;
    } else if (encoding == ENCODED_SPLIT_BYTES && type->width) {
        decoder->next = next_split;
    }
    return decoder->next || fail(error, ERROR_BAD_DATASET,
                                 "its encoding, number %lld, is not read for its type; save it with the default one",
                                 (long long)encoding);
}
