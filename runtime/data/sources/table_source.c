// A raw row is what table_next_row gives.
#include "runtime/data/sources/table_source.h"

#include <stdlib.h>

#include "runtime/data/sources/table.h"

typedef struct {
    RowSource source;
    TextWindow *window;
    Table table;
    Buffer header, cells; // the header as written, and the last row
} TableSource;

static Scan scan_cells(void *context, ScanCursor *cursor, RawRow *row, Error *error) {
    TableSource *rows = context;
    if (*cursor->at == '\0')
        return cursor->ended ? SCAN_FOUND : SCAN_NEEDS_MORE;
    bool repeats_header = rows->header.length && strncmp(cursor->at, rows->header.data, rows->header.length) == 0;
    Scan scan = table_next_row(&rows->table, cursor, &rows->cells, &row->blank, error);
    if (rows->cells.failed && !fail_memory(error))
        return SCAN_FAILED;
    row->bytes = buffer_text(&rows->cells);
    row->length = rows->cells.length;
    row->blank |= repeats_header;
    return scan;
}

static bool next_cells(RowSource *source, RawRow *row, Error *error) {
    return text_window_next_row(((TableSource *)source)->window, scan_cells, source, row, error);
}

static bool parse_cells(const RowSource *source, RawRow *row, RowFields *fields, Error *error) {
    (void)error;
    const Table *table = &((const TableSource *)source)->table;
    const char *cell = row->bytes, *name = table->names.data;
    for (size_t column = 0; column < table->width; column++) {
        RowValue value = {JSON_STRING, .text = cell, .length = strlen(cell), .name = name};
        RowFieldSet supplied = ((const RowFieldSet *)table->fields.data)[column];
        if (!supplied && value.length)
            name_list_append(&fields->others, name);
        for (; supplied; supplied &= supplied - 1)
            row_fields_set(fields, row_first_field(supplied), value);
        cell += value.length + 1;
        name += strlen(name) + 1;
    }
    fields->shape = table->shape;
    return true;
}

static void close_table(RowSource *source) {
    TableSource *rows = (TableSource *)source;
    text_window_close(rows->window);
    table_free(&rows->table);
    buffer_free(&rows->header);
    buffer_free(&rows->cells);
    free(rows);
}

// In prose a space follows each comma or semicolon, so such a line is no header unless the spec names its columns.
bool table_source_recognises(const TextWindow *window) {
    ScanCursor cursor = window->cursor;
    Table table;
    Buffer notices = {0};
    Error ignored;
    bool is_table = table_find_header(&cursor, window->file, '\t', &table, &notices, &ignored) && table.width > 1 &&
                    !notices.length;
    buffer_free(&notices);
    table_free(&table);
    return is_table &&
           (row_names_are_given(window->file->naming) || table.dialect.delimiter == '\t' || !table.dialect.padded);
}

static bool pass_header(TableSource *rows, TextWindow *window, char usual_delimiter, Error *error) {
    ScanCursor cursor = window->cursor;
    if (*after_spaces(cursor.at) == '\0' && cursor.ended) { // an empty file, which the caller reports as such
        text_window_move(window, after_spaces(cursor.at));
        return true;
    }
    bool found = table_find_header(&cursor, window->file, usual_delimiter, &rows->table, &window->file->notices, error);
    if (found && rows->table.width > 1) {
        const char *top = window->cursor.at, *end = cursor.at - (cursor.at[-1] == '\n');
        const char *above = memrchr(top, '\n', (size_t)(end - top)), *start = above ? above + 1 : top;
        buffer_append(&rows->header, start, (size_t)(cursor.at - start));
        if (rows->header.failed)
            return fail_memory(error);
    }
    text_window_move(window, cursor.at);
    if (!found && window->faulted)
        return text_window_report_fault(window, error);
    return found || fail_on_line(window->file->name, window->line, error);
}

static RowSource *open_table(TextWindow *window, char usual_delimiter, Error *error) {
    TableSource *rows = malloc(sizeof *rows);
    if (!rows) {
        fail_memory(error);
        return NULL;
    }
    *rows = (TableSource){.source = {.next = next_cells, .parse = parse_cells, .close = close_table}};
    if (!pass_header(rows, window, usual_delimiter, error)) {
        close_table(&rows->source);
        return NULL;
    }
    rows->window = window;
    window->long_row_advice = UNCLOSED_ROW_ADVICE;
    return &rows->source;
}

RowSource *csv_source_open(TextWindow *window, Error *error) {
    return open_table(window, ',', error);
}

RowSource *tsv_source_open(TextWindow *window, Error *error) {
    return open_table(window, '\t', error);
}
