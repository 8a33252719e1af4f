// The file's bytes, and the account of what they may cost. No size that the file states is used before it passes here.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

// How far past the end of a page's bytes a decoder may look.
enum { PARQUET_PADDING = 16 };

typedef struct {
    int descriptor;
    int64_t bytes;
    int64_t max_row_bytes;
    int64_t max_held_bytes; // of all pages and dictionaries that are in memory at once
    int64_t max_cost;       // the bytes of all pages and rows, and one for each value or null
} ParquetInput;

typedef struct {
    ParquetInput input;
    int64_t cost, held_bytes, passed_bytes;
    Buffer packed; // room for any one column's page before it is decompressed
} ParquetFile;

#define fail_damaged(error, cause) fail(error, ERROR_BAD_DATASET, "the Parquet data is damaged (%s)", cause)

bool parquet_file_read(const ParquetFile *file, int64_t offset, void *bytes, size_t size, Error *error);
// Shows in the pulse that this much more of the file is read, or need not be.
void parquet_file_pass(ParquetFile *file, int64_t bytes);
bool parquet_file_spend(ParquetFile *file, int64_t cost, Error *error);
// Gives `room` this length and the padding. Its contents are lost.
bool parquet_file_hold(ParquetFile *file, Buffer *room, size_t size, Error *error);
// Empties such room, and frees it if it is large.
void parquet_file_release(ParquetFile *file, Buffer *room);
