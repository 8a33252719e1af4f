// Cuts a dataset file into records, in one pass and bounded memory, and applies `skip` and `limit`.
#pragma once

#include "runtime/data/dataset.h"
#include "runtime/data/record.h"
#include "runtime/data/table.h"

enum { MAX_ROW_BYTES = 16 << 20 };

typedef enum { FORMAT_UNKNOWN, FORMAT_TEXT, FORMAT_JSONL, FORMAT_JSON, FORMAT_CSV, FORMAT_TSV } Format;

// What a record's text is.
typedef struct {
    enum { RECORDS_TEXT, RECORDS_JSON, RECORDS_CELLS } kind;
    Table table;
} RecordLayout;

typedef struct Reader Reader;

// What a name's extension says, looking past ".gz".
Format format_of_name(const char *name);

// Guesses are added to `notices`, also while reading.
Reader *reader_open(const DatasetRequest *request, int descriptor, int64_t file_bytes, Buffer *notices, Error *error);
void reader_close(Reader *reader);

const RecordLayout *reader_layout(const Reader *reader);
// The record lasts until the next call. At the end its text is NULL.
bool reader_next(Reader *reader, Record *record, Error *error);
// Rows that `skip` has passed over.
int64_t reader_skipped(const Reader *reader);

// Puts the file and line before the error's message, and returns false.
bool fail_on_line(const DatasetRequest *request, int64_t line, Error *error);
