// The part of a file's text that is being cut into rows. It holds about one row at a time, and counts lines.
#pragma once

#include "runtime/data/sources/row_source.h"
#include "runtime/data/sources/scan.h"
#include "runtime/data/sources/text_stream.h"

typedef struct {
    DatasetFile *file;
    TextStream *stream;
    Buffer text;
    ScanCursor cursor; // in `text`
    int64_t line;      // of `cursor`
    bool faulted;
    const char *long_row_advice; // ends the error for a row past the limit, if the source has any
    Error fault;                 // of the stream; counts only if the text before it runs out
} TextWindow;

#define UNCLOSED_ROW_ADVICE ", or a quote or bracket in it is never closed"

// The cursor starts with enough text to judge the format and header by. Errors here and below name the file.
TextWindow *text_window_open(DatasetFile *file, Error *error);
void text_window_close(TextWindow *window);

// Moves the cursor forwards.
void text_window_move(TextWindow *window, const char *at);
// Reports `fault` on its line, and returns false.
bool text_window_report_fault(TextWindow *window, Error *error);

// Finds the row at `cursor`, a copy of the window's, and moves that past it. At the end it leaves `row` empty.
// It may move the window itself over what lies between rows. After SCAN_NEEDS_MORE it is called anew from there.
typedef Scan RowScanner(void *context, ScanCursor *cursor, RawRow *row, Error *error);

// Does what a RowSource's `next` must.
bool text_window_next_row(TextWindow *window, RowScanner *scan, void *context, RawRow *row, Error *error);
