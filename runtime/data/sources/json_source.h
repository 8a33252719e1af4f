// JSON: the elements of an array, or values that follow one another. The content decides which, since names mislead.
#pragma once

#include "runtime/data/sources/text_window.h"

// Whether the text starts with an object, or an array of them.
bool json_source_recognises(const TextWindow *window);

// The source owns `window`, unless it fails to open.
RowSource *json_source_open(TextWindow *window, Error *error);
// The same, but values that start out one to a line must go on so, which keeps a fault to its own line.
RowSource *json_lines_source_open(TextWindow *window, Error *error);
