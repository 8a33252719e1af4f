// The rows of a source that `skip` and `limit` leave. Blank rows count towards neither.
#pragma once

#include "runtime/common/spec/dataset_spec.h"
#include "runtime/data/sources/row_source.h"

typedef struct {
    RowSource *source;
    const DatasetSpec *spec;
    int64_t skipped, taken; // so far
} RowRange;

// As the source's `next`.
bool row_range_next(RowRange *range, RawRow *row, Error *error);
