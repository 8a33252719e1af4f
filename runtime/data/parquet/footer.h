// The metadata at the file's end: the schema as it is stored, and then one row group at a time.
#pragma once

#include "runtime/data/parquet/thrift.h"
#include "runtime/data/parquet/types.h"

typedef enum { OCCURS_ONCE, OCCURS_OPTIONALLY, OCCURS_REPEATEDLY } ParquetOccurrence;

// A node of the schema's tree. Its children follow it, each with its own.
typedef struct {
    size_t name, name_length; // within the footer's `names`, where a NUL follows it
    int64_t children;
    ParquetOccurrence occurrence;
    ParquetType type;
} ParquetElement;

// One column's pages within a row group.
typedef struct {
    int64_t start, bytes, values, codec;
} ParquetChunk;

typedef struct {
    Buffer elements, names;
    size_t column_count; // of the elements that hold values
    int64_t groups_left;
    int64_t rows_awaited; // of those that the file states; some writers state too few
    int64_t start;
    ThriftField notes; // the list of keys and values, if it has an id
    int64_t notes_offset;
    Thrift thrift; // at the next row group
} ParquetFooter;

// Whether the file's bytes show it to be Parquet, though perhaps cut short or encrypted.
bool parquet_footer_recognise(const ParquetFile *file, bool *is_parquet, Error *error);
// Start from {0}, and free it after a failure too.
bool parquet_footer_read(ParquetFooter *footer, const ParquetFile *file, Error *error);
void parquet_footer_free(ParquetFooter *footer);
// Appends what the file's writer has noted under `key`, if anything.
bool parquet_footer_note(const ParquetFooter *footer, const char *key, Buffer *value, Error *error);
// Fills in a chunk for each column. Only `bytes` is sure to be in range.
bool parquet_footer_next_group(ParquetFooter *footer, int64_t *rows, ParquetChunk *chunks, Error *error);
