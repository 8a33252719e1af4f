// Where a dataset's rows come from. Each format fills in the table; nothing above it knows one from another.
//
// Reading is in two steps, so that the costly one runs on all threads: `next` only cuts a row out, and `parse` finds
// its fields.
#pragma once

#include <stdint.h>

#include "runtime/data/sources/row_fields.h"

enum { MAX_ROW_BYTES = 16 << 20 };

typedef struct {
    const char *bytes; // in a form that only the source knows; NULL after the last row
    size_t length;
    int64_t line; // where it starts, from 1
    bool blank;   // such a row is counted, and never parsed
} RawRow;

// The first member of each source's own struct.
typedef struct RowSource RowSource;
struct RowSource {
    // One thread at a time. The bytes last until the next call. Errors name the file and line.
    bool (*next)(RowSource *source, RawRow *row, Error *error);
    // Any thread, on a copy of the bytes that a NUL follows. `fields` starts cleared, and may point into that copy.
    // Errors name no place, and leave `row->line` at the fault.
    bool (*parse)(const RowSource *source, RawRow *row, RowFields *fields, Error *error);
    void (*close)(RowSource *source);
    const char *unit; // what RawRow's `line` counts, if not lines
};

// Puts the file and line before the error's message, and returns false.
static inline bool fail_on_line(const char *name, int64_t line, Error *error) {
    return fail_within(error, ERROR_BAD_DATASET, "%s, line %lld", name, (long long)line);
}
