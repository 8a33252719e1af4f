#include "runtime/data/sources/text_window.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

enum { HEAD_BYTES = 1 << 18 };

static size_t pending_bytes(const TextWindow *window) {
    return window->text.length - (size_t)(window->cursor.at - window->text.data);
}

// Reads until `wanted` bytes lie beyond the cursor, or no more come. A failure of the machine counts at once, or the
// format might be judged by less of the file than another time.
static bool extend(TextWindow *window, size_t wanted, Error *error) {
    buffer_consume(&window->text, window->text.length - pending_bytes(window));
    while (window->text.length < wanted && !window->cursor.ended && !window->faulted)
        window->faulted = !text_stream_read(window->stream, &window->text, &window->cursor.ended, &window->fault);
    window->cursor.at = window->text.data;
    pulse_advance();
    if (!window->faulted || window->fault.code == ERROR_BAD_DATASET)
        return true;
    *error = window->fault;
    return false;
}

static bool read_head(TextWindow *window, Error *error) {
    if (!buffer_reserve(&window->text, HEAD_BYTES))
        return fail_memory(error);
    window->cursor.at = window->text.data;
    return extend(window, HEAD_BYTES, error);
}

TextWindow *text_window_open(DatasetFile *file, Error *error) {
    TextWindow *window = malloc(sizeof *window);
    if (!window) {
        fail_memory(error);
        return NULL;
    }
    *window = (TextWindow){.file = file, .stream = text_stream_open(file, error), .line = 1};
    if (window->stream && read_head(window, error))
        return window;
    text_window_close(window);
    return NULL;
}

void text_window_close(TextWindow *window) {
    if (!window)
        return;
    text_stream_close(window->stream);
    buffer_free(&window->text);
    free(window);
}

void text_window_move(TextWindow *window, const char *at) {
    window->line += count_line_ends(window->cursor.at, at);
    window->cursor.at = at;
}

bool text_window_report_fault(TextWindow *window, Error *error) {
    *error = window->fault;
    text_window_move(window, window->cursor.at + pending_bytes(window));
    return fail_on_line(window->file->name, window->line, error);
}

static bool refuse_long_row(const TextWindow *window, Error *error) {
    error_set(error, ERROR_BAD_DATASET, "the row is longer than the limit of 16 MiB%s",
              window->long_row_advice ? window->long_row_advice : "");
    return fail_on_line(window->file->name, window->line, error);
}

bool text_window_next_row(TextWindow *window, RowScanner *scan, void *context, RawRow *row, Error *error) {
    ScanCursor end;
    for (;;) {
        if (strncmp(window->cursor.at, "\xef\xbb\xbf", 3) == 0) // joining files leaves their byte-order marks
            window->cursor.at += 3;
        *row = (RawRow){0};
        end = window->cursor;
        Scan outcome = scan(context, &end, row, error);
        if (outcome == SCAN_FOUND)
            break;
        if (outcome == SCAN_FAILED)
            return fail_on_line(window->file->name, window->line, error);
        size_t pending = pending_bytes(window);
        if (pending > MAX_ROW_BYTES)
            return refuse_long_row(window, error);
        if (window->faulted)
            return text_window_report_fault(window, error);
        // Doubling keeps the rescanning of a long row linear.
        if (!extend(window, (size_t)min_i64(2 * (int64_t)pending, MAX_ROW_BYTES) + 1, error))
            return false;
    }
    size_t length = (size_t)(end.at - window->cursor.at);
    if (length > MAX_ROW_BYTES && length - (end.at[-1] == '\n') > MAX_ROW_BYTES)
        return refuse_long_row(window, error);
    row->line = window->line;
    text_window_move(window, end.at);
    return true;
}
