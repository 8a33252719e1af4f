#include "runtime/data/parquet/column.h"

#include "runtime/common/base/pulse.h"
#include "runtime/data/parquet/codecs.h"
#include "runtime/data/parquet/page.h"

enum { ENTRIES_PER_PULSE = 1 << 12 };

bool parquet_column_start(ParquetColumn *column, ParquetFile *file, ParquetChunk chunk, Error *error) {
    column->file = file;
    column->chunk = chunk;
    column->peeked = false;
    column->entries_left = 0;
    column->dictionary.count = 0;
    parquet_file_release(file, &column->page);
    parquet_file_release(file, &column->dictionary.bytes);
    if (chunk.start < 0 || chunk.start > file->input.bytes - chunk.bytes || chunk.values < 0)
        return fail_damaged(error, "its pages lie outside the file");
    return parquet_codec_check(chunk.codec, error);
}

static bool load_dictionary(ParquetColumn *column, const ParquetPage *page, Error *error) {
    if (column->dictionary.count || (page->encoding != ENCODED_PLAIN && page->encoding != ENCODED_PLAIN_DICTIONARY))
        return fail_damaged(error, "a dictionary is out of place");
    return parquet_page_load(column->file, page, &column->dictionary.bytes, error) &&
           parquet_dictionary_index(&column->dictionary, column->file, &column->type, page->values, error);
}

static bool take_levels(const ParquetPage *page, int64_t encoding, int64_t size, int max_level, ParquetSpan *rest,
                        RunDecoder *levels, Error *error) {
    ParquetSpan bytes = {0};
    if (page->kind == PAGE_DATA_V2)
        span_take(rest, (uint64_t)size, &bytes);
    else if (max_level && encoding != ENCODED_RLE)
        return fail(error, ERROR_BAD_DATASET, "its levels are in the obsolete encoding BIT_PACKED; save it again");
    else if (max_level && !span_take_counted(rest, &bytes))
        return fail_damaged(error, "a page is shorter than its levels");
    *levels = max_level ? runs_start(bytes, 32 - (unsigned)__builtin_clz((unsigned)max_level)) : runs_of_zeros();
    return true;
}

static bool load_data(ParquetColumn *column, const ParquetPage *page, Error *error) {
    if (page->values > column->chunk.values)
        return fail_damaged(error, "its pages hold more values than it states");
    if (!parquet_page_load(column->file, page, &column->page, error))
        return false;
    column->chunk.values -= page->values;
    column->entries_left = page->values;
    ParquetSpan rest = {(const uint8_t *)column->page.data, column->page.length};
    return take_levels(page, page->repetition_encoding, page->repetition_bytes, column->max_repetition, &rest,
                       &column->repetitions, error) &&
           take_levels(page, page->definition_encoding, page->definition_bytes, column->max_definition, &rest,
                       &column->definitions, error) &&
           parquet_decoder_start(&column->values, &column->type, page->encoding, rest, &column->dictionary, error);
}

// Leaves some entries in the page, unless the chunk has ended.
static bool turn_page(ParquetColumn *column, Error *error) {
    while (!column->entries_left && column->chunk.values) {
        ParquetPage page;
        if (!parquet_page_next(column->file, &column->chunk, &page, error))
            return false;
        if (page.values && !(page.kind == PAGE_DICTIONARY ? load_dictionary : load_data)(column, &page, error))
            return false;
    }
    return true;
}

bool parquet_column_advance(ParquetColumn *column, Error *error) {
    if (!column->entries_left && !turn_page(column, error))
        return false;
    column->peeked = true;
    if (!column->entries_left) {
        column->definition = 0;
        column->repetition = COLUMN_ENDED;
        return true;
    }
    if (--column->entries_left % ENTRIES_PER_PULSE == ENTRIES_PER_PULSE - 1)
        pulse_advance();
    uint64_t definition, repetition;
    if (!runs_next(&column->definitions, &definition) || !runs_next(&column->repetitions, &repetition) ||
        definition > (uint64_t)column->max_definition || repetition > (uint64_t)column->max_repetition)
        return fail_damaged(error, "a page's levels do not decode");
    column->definition = (int)definition;
    column->repetition = (int)repetition;
    return true;
}

bool parquet_column_take_value(ParquetColumn *column, ParquetSpan *value, Error *error) {
    if (column->values.next(&column->values, value))
        return true;
    return column->values.built.failed ? fail_memory(error) : fail_damaged(error, "a page's values do not decode");
}

void parquet_column_free(ParquetColumn *column) {
    buffer_free(&column->page);
    buffer_free(&column->dictionary.bytes);
    buffer_free(&column->dictionary.starts);
    buffer_free(&column->values.built);
}
