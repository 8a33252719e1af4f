// CSV and TSV, in which each row below the header is a row. The two differ only in the delimiter that is tried first.
#pragma once

#include "runtime/data/sources/text_window.h"

// Whether the text starts with a header of several columns.
bool table_source_recognises(const TextWindow *window);

// The source owns `window`, unless it fails to open.
RowSource *csv_source_open(TextWindow *window, Error *error);
RowSource *tsv_source_open(TextWindow *window, Error *error);
