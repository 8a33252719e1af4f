// The numbers of fields are those of the format's parquet.thrift.
#include "runtime/data/parquet/page.h"

#include <string.h>
#include <zlib.h>

#include "runtime/data/parquet/codecs.h"

enum { KIND = 1, BYTES, STORED_SIZE, CHECKSUM, DATA_HEADER, DICTIONARY_HEADER = 7, DATA_V2_HEADER };
enum { VALUES = 1, ENCODING, DEFINITION_ENCODING, REPETITION_ENCODING };
enum { V2_ENCODING = 4, V2_DEFINITION_BYTES, V2_REPETITION_BYTES, V2_IS_COMPRESSED };

static void read_header(Thrift *thrift, ParquetPage *page) {
    int64_t outer[CHECKSUM + 1] = {0}, inner[V2_IS_COMPRESSED + 1] = {[VALUES] = -1, [V2_IS_COMPRESSED] = true};
    for (ThriftField field = {0}; thrift_next(thrift, &field);) {
        if (field.id >= KIND && field.id <= CHECKSUM)
            outer[field.id] = thrift_integer(thrift, field);
        else if (field.id == DATA_HEADER || field.id == DICTIONARY_HEADER || field.id == DATA_V2_HEADER)
            thrift_integers(thrift, field, inner, COUNT_OF(inner));
        else
            thrift_skip(thrift, field);
        page->has_checksum |= field.id == CHECKSUM;
    }
    page->kind = outer[KIND];
    page->bytes = outer[BYTES];
    page->stored_bytes = outer[STORED_SIZE];
    page->checksum = (uint32_t)outer[CHECKSUM];
    page->values =
        page->kind == PAGE_DATA || page->kind == PAGE_DICTIONARY || page->kind == PAGE_DATA_V2 ? inner[VALUES] : 0;
    if (page->kind == PAGE_DATA_V2) {
        page->encoding = inner[V2_ENCODING];
        page->definition_bytes = inner[V2_DEFINITION_BYTES];
        page->repetition_bytes = inner[V2_REPETITION_BYTES];
        page->codec = inner[V2_IS_COMPRESSED] ? page->codec : CODEC_NONE;
    } else {
        page->encoding = inner[ENCODING];
        page->definition_encoding = inner[DEFINITION_ENCODING];
        page->repetition_encoding = inner[REPETITION_ENCODING];
    }
}

static bool has_sound_sizes(const ParquetPage *page) {
    int64_t sizes[] = {page->values, page->bytes, page->stored_bytes, page->definition_bytes, page->repetition_bytes};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if ((uint64_t)sizes[i] > INT32_MAX)
            return false;
    int64_t levels = page->definition_bytes + page->repetition_bytes;
    return levels <= page->bytes && levels <= page->stored_bytes &&
           (page->codec != CODEC_NONE || page->bytes == page->stored_bytes);
}

bool parquet_page_next(ParquetFile *file, ParquetChunk *chunk, ParquetPage *page, Error *error) {
    Thrift thrift;
    thrift_start(&thrift, file, chunk->start, chunk->start + chunk->bytes);
    *page = (ParquetPage){.codec = chunk->codec};
    read_header(&thrift, page);
    if (!thrift_check(&thrift, error))
        return false;
    page->start = thrift.offset;
    if (!has_sound_sizes(page) || page->stored_bytes > thrift.end - page->start)
        return fail_damaged(error, "a page's sizes are out of range");
    int64_t passed = page->start + page->stored_bytes - chunk->start;
    chunk->start += passed;
    chunk->bytes -= passed;
    parquet_file_pass(file, passed);
    // Stored bytes count too, since any number of chunks could name the same ones.
    return parquet_file_spend(file, passed + page->bytes + page->values, error);
}

static bool read_stored(ParquetFile *file, const ParquetPage *page, Buffer *room, Error *error) {
    size_t size = (size_t)page->stored_bytes;
    return parquet_file_hold(file, room, size, error) &&
           parquet_file_read(file, page->start, room->data, size, error) &&
           (!page->has_checksum || crc32_z(0, (const Bytef *)room->data, size) == page->checksum ||
            fail_damaged(error, "a page's checksum is wrong"));
}

bool parquet_page_load(ParquetFile *file, const ParquetPage *page, Buffer *room, Error *error) {
    if (page->codec == CODEC_NONE)
        return read_stored(file, page, room, error);
    Buffer *packed = &file->packed;
    if (!parquet_file_hold(file, room, (size_t)page->bytes, error) || !read_stored(file, page, packed, error))
        return false;
    size_t levels = (size_t)(page->repetition_bytes + page->definition_bytes);
    memcpy(room->data, packed->data, levels);
    bool loaded =
        room->length == levels || parquet_decompress(page->codec, packed->data + levels, packed->length - levels,
                                                     room->data + levels, room->length - levels, error);
    parquet_file_release(file, packed);
    return loaded;
}
