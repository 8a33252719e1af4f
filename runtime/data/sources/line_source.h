// Plain text, in which a row is a line, a paragraph or the whole document, as `datasets` cuts them.
#pragma once

#include "runtime/data/sources/text_window.h"

// The source owns `window`, unless it fails to open.
RowSource *line_source_open(TextWindow *window, Error *error);
