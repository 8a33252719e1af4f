// A log as it was at one moment, as one text: its beginning, a note if parts were removed, and its newest parts.
// A *position* is a place in that text. An *offset* counts all that was ever written, so it outlasts the view.
#pragma once

#include "runtime/common/logs/parts.h"

enum { LOG_NOTE_BYTES = 160 };

typedef struct {
    int file; // -1 for the note
    int64_t size;
} LogPiece;

typedef struct {
    int64_t size;
    int files; // that it holds open
    int piece_count;
    LogPiece pieces[2 + LOG_LATER_PARTS];
    char note[LOG_NOTE_BYTES];
    int64_t shift; // from positions to offsets, after the first piece
} LogView;

// A log that does not exist is empty. The view must be closed after a failure too.
bool log_view_open(LogView *view, const char *log, Error *error);
void log_view_close(LogView *view);
// The bytes must lie within the view.
bool log_view_read(const LogView *view, int64_t position, char *out, int64_t size, Error *error);

int64_t log_view_offset(const LogView *view, int64_t position);
// Text that was removed leads to the note, and text that is yet to come to the end.
int64_t log_view_position(const LogView *view, int64_t offset);
