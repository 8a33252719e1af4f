// A chunk's pages: their headers, checksums and compression.
#pragma once

#include "runtime/data/parquet/footer.h"

// With the format's numbers. Any other kind may be passed over.
enum { PAGE_DATA = 0, PAGE_DICTIONARY = 2, PAGE_DATA_V2 = 3 };

// Sizes and counts are from 0 to INT32_MAX.
typedef struct {
    int64_t kind, values, encoding;
    int64_t start, stored_bytes, bytes;
    int64_t codec;
    bool has_checksum;
    uint32_t checksum;
    int64_t repetition_encoding, definition_encoding;
    int64_t repetition_bytes, definition_bytes; // only version 2 states these, and it never compresses them
} ParquetPage;

// Reads the header at the start of `chunk`, which then starts after that page.
bool parquet_page_next(ParquetFile *file, ParquetChunk *chunk, ParquetPage *page, Error *error);
bool parquet_page_load(ParquetFile *file, const ParquetPage *page, Buffer *room, Error *error);
