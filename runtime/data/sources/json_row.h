// The fields of a row that is JSON text.
#pragma once

#include "runtime/common/spec/dataset_spec.h"
#include "runtime/data/sources/row_source.h"

// As a RowSource's `parse`.
bool json_row_parse(RowNaming naming, RawRow *row, RowFields *fields, Error *error);
