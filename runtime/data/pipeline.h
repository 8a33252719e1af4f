// Tokenizes a range's rows on several threads. The output, and the first error, are those of a single thread.
#pragma once

#include "runtime/data/examples.h"
#include "runtime/data/row_range.h"

// Fills in the counts, with every row that went to `examples` as `used`.
bool pipeline_run(const DatasetRequest *request, RowRange *range, Examples *examples, RowCounts *counts, Error *error);
