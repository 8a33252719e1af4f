// Parquet: each row becomes JSON text, and is then parsed as a line of JSON Lines is.
#pragma once

#include "runtime/data/sources/dataset_file.h"
#include "runtime/data/sources/row_source.h"

// Goes by the file's bytes alone. Errors name the file.
bool parquet_source_recognise(const DatasetFile *file, bool *is_parquet, Error *error);
RowSource *parquet_source_open(DatasetFile *file, Error *error);
