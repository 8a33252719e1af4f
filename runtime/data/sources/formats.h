// Chooses a file's source: Parquet by its bytes; any other by the spec's `format`, then by its name, then by how it
// starts.
#pragma once

#include "runtime/data/sources/dataset_file.h"
#include "runtime/data/sources/row_source.h"

// Errors name the file.
RowSource *format_open(DatasetFile *file, Error *error);

// The `format` that a name's extension stands for, looking past one such as ".gz". "text" if it says nothing.
const char *format_of_name(const char *name);
