// The fields of a row that is JSON text.
#pragma once

#include "runtime/common/spec/dataset_spec.h"
#include "runtime/data/sources/row_source.h"

// As a RowSource's `parse`.
bool json_row_parse(const DatasetSpec *spec, RawRow *row, RowFields *fields, Error *error);
// Whether the value under this key can matter. Of any other key, all that counts is whether it has a value,
// for which `true` may stand, or is null or empty.
bool json_row_reads(const DatasetSpec *spec, const char *key);
