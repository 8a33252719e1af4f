// The rows of a dataset's files that `skip` and `limit` leave. Blank rows count towards neither.
// A file is fetched and opened when its turn comes, and only one has a descriptor at a time.
#pragma once

#include "runtime/data/dataset_request.h"
#include "runtime/data/input_file.h"
#include "runtime/data/sources/dataset_file.h"
#include "runtime/data/sources/row_source.h"

// It outlasts its descriptor, for the sake of the rows that have yet to be parsed.
typedef struct {
    size_t index; // among the dataset's
    InputFile input;
    DatasetFile file;
    RowSource *source; // NULL for a file of no bytes
} RowFile;

// Set the first five members, and zero the rest.
typedef struct {
    FileList *files;
    const DatasetSpec *spec;
    RowNaming naming;
    Digest *digests;         // NULL, or one for each file: filled in where empty, and checked once the file is read
    DatasetReading *reading; // gets the number of files, and the remarks on them
    RowFile *current;
    int64_t skipped, taken; // so far
    bool line_is_open;      // the last row that was taken ends in no line break
} RowRange;

// The file that the next row comes from. The range must not have ended.
RowFile *row_range_file(RowRange *range, Error *error);
// As that file's `next`. When it gives no row the range is done with the file, and the caller must free it.
bool row_range_next(RowRange *range, RawRow *row, Error *error);
bool row_range_ended(const RowRange *range);
// After a failure. An edit is the likelier cause of whatever went wrong, so one replaces the error.
void row_range_abandon(RowRange *range, Error *error);

void row_file_free(RowFile *file);
