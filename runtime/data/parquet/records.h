// Puts a row together from its columns' entries, as JSON text.
#pragma once

#include "runtime/data/parquet/schema.h"

// Appends the next row of the row group that the schema's columns are in.
bool parquet_record_print(const ParquetSchema *schema, size_t max_bytes, Buffer *json, Error *error);
// After a row group's last row: fails if a column has more.
bool parquet_records_check_ended(const ParquetSchema *schema, Error *error);
