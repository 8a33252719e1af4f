// A Parquet file as a stream of rows, each the JSON text that a line of JSON Lines would hold. One page of each column
// is in memory at a time. Errors name neither the file nor the row.
#pragma once

#include "runtime/data/parquet/schema.h"

typedef struct ParquetReader ParquetReader;

// Whether the bytes show a Parquet file, though perhaps one that is cut short or encrypted.
bool parquet_recognise(int descriptor, int64_t bytes, bool *is_parquet, Error *error);

ParquetReader *parquet_open(ParquetInput input, ColumnChoice choice, Error *error);
void parquet_close(ParquetReader *reader);

// Appends what the file's writer has noted under `key`, if anything.
bool parquet_note(const ParquetReader *reader, const char *key, Buffer *value, Error *error);
// Replaces `json` with the next row, or with nothing after the last. Must not be called again after a failure.
bool parquet_next(ParquetReader *reader, Buffer *json, Error *error);
