// Plain text, in which each line is a row.
#pragma once

#include "runtime/data/sources/text_window.h"

// The source owns `window`, unless it fails to open.
RowSource *line_source_open(TextWindow *window, Error *error);
