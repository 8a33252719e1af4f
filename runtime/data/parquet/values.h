// Single values as JSON text, from which Python would read what pyarrow gives. Dates and times are ISO 8601.
#pragma once

#include "runtime/common/base/buffer.h"
#include "runtime/data/parquet/integers.h"
#include "runtime/data/parquet/types.h"

typedef bool ValuePrinter(const ParquetType *type, ParquetSpan value, Buffer *json, Error *error);

// Fails, naming the type, if its values are not read.
ValuePrinter *parquet_printer(const ParquetType *type, Error *error);
// For bytes that need not be text.
ValuePrinter parquet_print_outline;
// Fails unless the bytes are UTF-8.
bool parquet_print_text(ParquetSpan text, Buffer *json, Error *error);
