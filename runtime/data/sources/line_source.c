#include "runtime/data/sources/line_source.h"

#include <stdlib.h>

#include "runtime/data/sources/row_names.h"

static const struct {
    size_t breaks; // the line breaks that part one row from the next; 0 where nothing does
    const char *long_row_advice;
} UNITS[] = {
    [SAMPLE_BY_LINE] = {1, NULL},
    [SAMPLE_BY_PARAGRAPH] = {2, "; set `sample_by` to \"line\", with `concatenate`"},
    [SAMPLE_BY_DOCUMENT] = {0, "; set `sample_by` to \"paragraph\" or \"line\", with `concatenate`"},
};

typedef struct {
    RowSource source;
    TextWindow *window;
    size_t breaks;
    bool keeps_breaks; // rows are joined, and no EOS comes between them
    bool owes_break;   // to the file before, so that its last word and our first stay apart
    Buffer first_row;
} LineSource;

// The next separator, or the terminator.
static const char *find_separator(const char *at, size_t breaks) {
    if (breaks == 0)
        return at + strlen(at);
    while (*(at = strchrnul(at, '\n')) && breaks == 2 && at[1] != '\n')
        at++;
    return at;
}

// Where the blank rows that start at `at` end, or NULL if more text is needed to tell.
static const char *skip_blank_rows(const char *at, bool ended, size_t breaks) {
    const char *text = at + strspn(at, " \t\n\v\f");
    if (*text == '\0')
        return ended ? text : NULL;
    for (const char *separator; (separator = memmem(at, (size_t)(text - at), "\n\n", breaks));)
        at = separator + breaks;
    return at;
}

// A row that keeps its breaks takes in the blank rows below it, so that "\n\n" can be one token. They still come as
// rows of their own, to be counted.
static Scan scan_text(void *context, ScanCursor *cursor, RawRow *row, Error *error) {
    (void)error;
    const LineSource *lines = context;
    const char *start = cursor->at, *end = find_separator(start, lines->breaks);
    if (*end == '\0' && !cursor->ended)
        return SCAN_NEEDS_MORE;
    cursor->at = *end ? end + lines->breaks : end;
    bool blank = is_blank(start, (size_t)(end - start));
    if (lines->keeps_breaks && !blank && !(end = skip_blank_rows(cursor->at, cursor->ended, lines->breaks)))
        return SCAN_NEEDS_MORE;
    if (*start)
        *row = (RawRow){.bytes = start, .length = (size_t)(end - start), .blank = blank};
    return SCAN_FOUND;
}

static bool next_text(RowSource *source, RawRow *row, Error *error) {
    LineSource *lines = (LineSource *)source;
    if (!text_window_next_row(lines->window, scan_text, source, row, error))
        return false;
    if (!lines->owes_break || !row->bytes || row->blank)
        return true;
    lines->owes_break = false;
    buffer_append_text(&lines->first_row, "\n");
    buffer_append(&lines->first_row, row->bytes, row->length);
    row->bytes = lines->first_row.data;
    row->length = lines->first_row.length;
    return !lines->first_row.failed || fail_memory(error);
}

static bool parse_text(const RowSource *source, RawRow *row, RowFields *fields, Error *error) {
    (void)source;
    (void)error;
    fields->shape = SHAPE_TEXT;
    row_fields_set(fields, ROW_TEXT,
                   (RowValue){JSON_STRING, .text = row->bytes, .length = row->length, .name = "text"});
    return true;
}

static void close_lines(RowSource *source) {
    text_window_close(((LineSource *)source)->window);
    buffer_free(&((LineSource *)source)->first_row);
    free(source);
}

RowSource *line_source_open(TextWindow *window, Error *error) {
    const DatasetFile *file = window->file;
    const DatasetSpec *spec = file->spec;
    if (file->naming.task != TASK_CAUSAL_LM) {
        error_set(error, ERROR_BAD_DATASET,
                  "%s was read as plain text, and a row needs %s. If it is a table or JSON, set `format`%s", file->name,
                  ROW_SHAPES_IN_WORDS[file->naming.task], row_other_task(file->naming.task, ROW_HAS(TEXT)));
        return NULL;
    }
    const char *text_name = row_names_given_for(file->naming, ROW_TEXT);
    if (row_names_are_given(file->naming) && !(text_name && strcmp(text_name, "text") == 0)) {
        error_set(error, ERROR_BAD_DATASET, "%s: a text file has no fields for `%s` to name", file->name,
                  spec->columns ? "columns" : "text_field");
        return NULL;
    }
    LineSource *lines = malloc(sizeof *lines);
    if (!lines) {
        fail_memory(error);
        return NULL;
    }
    *lines = (LineSource){{.next = next_text, .parse = parse_text, .close = close_lines},
                          window,
                          .breaks = UNITS[spec->sample_by].breaks,
                          .keeps_breaks = spec->concatenate && !spec->append_eos};
    lines->owes_break = lines->keeps_breaks && file->follows_open_line;
    window->long_row_advice = UNITS[spec->sample_by].long_row_advice;
    return &lines->source;
}
