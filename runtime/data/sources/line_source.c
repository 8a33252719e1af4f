#include "runtime/data/sources/line_source.h"

#include <stdlib.h>

typedef struct {
    RowSource source;
    TextWindow *window;
} LineSource;

static bool next_line(RowSource *source, RawRow *row, Error *error) {
    return text_window_next_line(((LineSource *)source)->window, row, error);
}

static bool parse_line(const RowSource *source, RawRow *row, RowFields *fields, Error *error) {
    (void)source;
    (void)error;
    fields->shape = SHAPE_TEXT;
    fields->values[ROW_TEXT] = (RowValue){JSON_STRING, .text = row->bytes};
    return true;
}

static void close_lines(RowSource *source) {
    text_window_close(((LineSource *)source)->window);
    free(source);
}

RowSource *line_source_open(TextWindow *window, Error *error) {
    const DatasetFile *file = window->file;
    if (file->spec->text_field && strcmp(file->spec->text_field, "text") != 0) {
        error_set(error, ERROR_BAD_DATASET, "%s: a text file has no fields for `text_field` to name", file->name);
        return NULL;
    }
    LineSource *lines = malloc(sizeof *lines);
    if (!lines) {
        fail_memory(error);
        return NULL;
    }
    *lines = (LineSource){{.next = next_line, .parse = parse_line, .close = close_lines}, window};
    return &lines->source;
}
