// One leaf of the schema, as a stream of entries. An entry's definition level counts the optional and repeated fields
// on its path that are present, and only if all are has it a value. Its repetition level is the depth of the list in
// which it starts a further item, or 0 if it starts a row.
#pragma once

#include "runtime/data/parquet/encodings.h"
#include "runtime/data/parquet/footer.h"

// The repetition level of the entry that follows a chunk's last.
enum { COLUMN_ENDED = -1 };

typedef struct {
    // From the schema.
    char name[128]; // for messages
    size_t index;   // among a row group's chunks
    ParquetType type;
    int max_definition, max_repetition;

    // The next entry, once it has been peeked at.
    bool peeked;
    int definition, repetition;

    ParquetFile *file;
    ParquetChunk chunk;   // what follows the page
    int64_t entries_left; // in the page
    Buffer page;
    ParquetDictionary dictionary;
    RunDecoder definitions, repetitions;
    ValueDecoder values;
} ParquetColumn;

// The errors of these do not name the column.
bool parquet_column_start(ParquetColumn *column, ParquetFile *file, ParquetChunk chunk, Error *error);
// Reads the next entry's levels. The value of the one before, if it had one, must have been taken.
bool parquet_column_advance(ParquetColumn *column, Error *error);
// It lasts until the column is used again.
bool parquet_column_take_value(ParquetColumn *column, ParquetSpan *value, Error *error);
void parquet_column_free(ParquetColumn *column);
