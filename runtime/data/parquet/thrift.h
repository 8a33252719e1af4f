// Thrift's compact protocol, read from the file through a small window, so that metadata of any size needs no memory.
// After a failure every read gives zero and every loop ends, so one check at the end is enough.
#pragma once

#include "runtime/data/parquet/file.h"

typedef struct {
    const ParquetFile *file;
    int64_t offset, end;
    int64_t window_start, window_end;
    uint8_t window[1024];
    bool failed;
    Error error;
} Thrift;

typedef struct {
    int id, type;
} ThriftField;

// The outermost struct, or one in a list.
extern const ThriftField THRIFT_BARE_STRUCT;

void thrift_start(Thrift *thrift, const ParquetFile *file, int64_t offset, int64_t end);
bool thrift_check(const Thrift *thrift, Error *error);

// for (ThriftField field = thrift_struct(thrift, outer); thrift_next(thrift, &field);)
ThriftField thrift_struct(Thrift *thrift, ThriftField field);
// The caller must then read or skip the field.
bool thrift_next(Thrift *thrift, ThriftField *field);
void thrift_skip(Thrift *thrift, ThriftField field);

// A whole number of any width, or a boolean.
int64_t thrift_integer(Thrift *thrift, ThriftField field);
// Stores each such member of a struct at `values[id]`, and skips the others.
void thrift_integers(Thrift *thrift, ThriftField field, int64_t *values, size_t count);
// Appends the string, unless that makes `text` longer than `limit`, which is a failure.
void thrift_string(Thrift *thrift, ThriftField field, Buffer *text, size_t limit);
// The number of structs that follow.
int64_t thrift_list(Thrift *thrift, ThriftField field);
