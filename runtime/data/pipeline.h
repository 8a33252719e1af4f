// Tokenizes a reader's rows on several threads. The output, and the first error, are those of a single thread.
#pragma once

#include "runtime/data/examples.h"
#include "runtime/data/reader.h"

// Fills in the report's counts, with every row that went to `examples` as `used`.
bool pipeline_run(const DatasetRequest *request, Reader *reader, Examples *examples, DatasetReport *report,
                  Error *error);
