#include "runtime/data/sources/table.h"

#include "runtime/data/sources/column_guess.h"

enum {
    MOST_TITLE_LINES = 30,
    MOST_COLUMN_NAME_BYTES = 200, // that are kept for messages, since each row walks through the names
};

typedef struct {
    const char *text; // within the quotes, if it has them
    size_t length;
    bool quoted, last;
} Cell;

static bool ends_cell(Dialect dialect, char c) {
    return c == '\n' || c == '\0' || (c == dialect.delimiter && !dialect.whole_lines);
}

// `*end` starts at an opening quote, and moves to what ends the cell.
static Scan scan_quoted(Dialect dialect, const char **end, bool ended, Cell *cell, Error *error) {
    const char *start = *end + 1, *quote = strchr(start, '"');
    while (quote && quote[1] == '"')
        quote = strchr(quote + 2, '"');
    if (!quote && !ended)
        return SCAN_NEEDS_MORE;
    const char *after = quote ? quote + 1 : NULL;
    while (after && *after == ' ' && dialect.delimiter != ' ')
        after++;
    if (!after || !ends_cell(dialect, *after)) {
        error_set(error, ERROR_BAD_DATASET, "%s",
                  quote ? "text follows the quote that closes a cell; a quote within a cell is written twice (\"\")"
                        : "a quote opens a cell and is never closed");
        return SCAN_FAILED;
    }
    *cell = (Cell){start, (size_t)(quote - start), .quoted = true};
    *end = after;
    return SCAN_FOUND;
}

static Scan next_cell(Dialect dialect, ScanCursor *cursor, Cell *cell, Error *error) {
    const char *start = cursor->at, *end = start;
    Scan scan = *start == '"' ? scan_quoted(dialect, &end, cursor->ended, cell, error) : SCAN_FOUND;
    // Tab-separated files are often written with no quoting at all, so there a stray quote is only text.
    if (scan == SCAN_NEEDS_MORE || (scan == SCAN_FAILED && dialect.delimiter != '\t'))
        return scan;
    if (end == start) {
        end += strcspn(start, (char[]){'\n', dialect.whole_lines ? '\0' : dialect.delimiter, '\0'});
        *cell = (Cell){start, (size_t)(end - start), .quoted = false};
    }
    if (*end == '\0' && !cursor->ended)
        return SCAN_NEEDS_MORE;
    cell->last = *end == '\n' || *end == '\0';
    cursor->at = end + (*end != '\0');
    if (!cell->last && dialect.padded && *cursor->at == ' ')
        cursor->at++;
    return SCAN_FOUND;
}

static void append_cell(Buffer *out, Cell cell) {
    const char *at = cell.text, *end = at + cell.length;
    for (const char *quote; cell.quoted && (quote = memchr(at, '"', (size_t)(end - at))); at = quote + 2)
        buffer_append(out, at, (size_t)(quote + 1 - at));
    buffer_append(out, at, (size_t)(end - at));
}

Scan table_next_row(const Table *table, ScanCursor *cursor, Buffer *cells, bool *blank, Error *error) {
    ScanCursor at = *cursor;
    size_t count = 0, filled_width = 0;
    const RowFieldSet *fields = (const RowFieldSet *)table->fields.data;
    buffer_clear(cells);
    for (Cell cell = {0}; !cell.last; count++) {
        Scan scan = next_cell(table->dialect, &at, &cell, error);
        if (scan != SCAN_FOUND)
            return scan;
        if (!is_blank(cell.text, cell.length))
            filled_width = count + 1;
        if (count >= table->width)
            continue;
        if (fields[count])
            append_cell(cells, cell);
        else if (!row_value_is_padding(&(RowValue){JSON_STRING, .text = cell.text, .length = cell.length}))
            buffer_append(cells, "x", 1);
        buffer_append(cells, "", 1);
    }
    *blank = filled_width == 0;
    if (!*blank && (count < table->width || filled_width > table->width)) {
        error_set(error, ERROR_BAD_DATASET,
                  "the header has %zu columns and this row has %zu; a cell that holds %s must be in quotes",
                  table->width, count, count < table->width ? "a line break" : "the delimiter");
        return SCAN_FAILED;
    }
    *cursor = at;
    return SCAN_FOUND;
}

typedef struct {
    RowNaming naming;
    char delimiter;       // the user's, or 0
    char usual_delimiter; // the format's
} TableHints;

// A line, read as if it were the header.
typedef struct {
    Table table; // without its buffers
    RowNames fields;
    size_t columns[ROW_FIELD_COUNT]; // of the fields that are present
    size_t cells, named;             // how many cells it has, and how many of them are not blank
    const char *start, *end;
} Header;

// Replaces `text` with the next cell of a line, if it has one that is sound.
static bool read_cell(Dialect dialect, ScanCursor *cursor, Cell *cell, Buffer *text) {
    Error ignored;
    buffer_clear(text);
    if (cell->last || next_cell(dialect, cursor, cell, &ignored) != SCAN_FOUND)
        return false;
    append_cell(text, *cell);
    return true;
}

static Header read_header(ScanCursor cursor, Dialect dialect, RowNaming naming) {
    Header header = {.table = {.dialect = dialect, .shape = SHAPE_NONE}, .start = cursor.at};
    Buffer name = {0};
    Cell cell = {0};
    for (; read_cell(dialect, &cursor, &cell, &name); header.cells++) {
        if (is_blank(cell.text, cell.length))
            continue;
        header.named++;
        header.table.width = header.cells + 1;
        RowFieldSet claimed = row_names_claim(&header.fields, naming, buffer_text(&name), false);
        for (; claimed; claimed &= claimed - 1)
            header.columns[row_first_field(claimed)] = header.cells;
    }
    buffer_free(&name);
    header.end = cursor.at;
    if (cell.last)
        header.table.shape = row_names_shape(&header.fields, naming, header.fields.present, false);
    return header;
}

// Whether a space follows each delimiter between the names on this line.
static bool is_padded(const char *line, char delimiter) {
    const char *end = strchrnul(line, '\n');
    bool padded = false;
    for (const char *at = line; at + 1 < end; at++) {
        if (*at != delimiter)
            continue;
        if (at[1] != ' ')
            return false;
        padded = true;
    }
    return padded;
}

// Of the delimiters that give known columns, or failing that of all, takes the one that gives the most columns.
static Header read_best_header(ScanCursor cursor, TableHints hints) {
    const char choices[] = {hints.delimiter ? hints.delimiter : hints.usual_delimiter, ',', ';', '\t', '|'};
    Header best = {0};
    for (size_t i = 0; i < (hints.delimiter ? 1 : sizeof choices); i++) {
        Dialect dialect = {.delimiter = choices[i], .padded = is_padded(cursor.at, choices[i])};
        Header header = read_header(cursor, dialect, hints.naming);
        int known = (header.table.shape != SHAPE_NONE) - (best.table.shape != SHAPE_NONE);
        if (i == 0 || known > 0 || (known == 0 && header.cells > best.cells))
            best = header;
    }
    return best;
}

static const char *next_line(const char *line) {
    line = strchrnul(line, '\n');
    return line + (*line != '\0');
}

// Whether the lines from `top` down to a header are titles. Were one as wide, the header might be a row of data that
// happens to hold a word like "text". So one as wide must be the only line above a single column, or a label and its
// value that an empty row sets apart.
static bool has_only_titles_above(const Header *header, const char *top, bool ended, RowNaming naming) {
    bool set_apart = true;
    for (const char *line = top; line < header->start; line = next_line(line)) {
        size_t named = *line == '#' ? 0 : read_header((ScanCursor){line, ended}, header->table.dialect, naming).named;
        if (named > 2 && named >= header->named)
            return false;
        if (named == 0)
            set_apart = true;
        else if (named >= header->named && (named > 1 || line > top))
            set_apart = false;
    }
    return set_apart;
}

// Gives the widest line near the top instead, with SHAPE_NONE, if there is no header.
static Header search_header(ScanCursor top, TableHints hints) {
    Header found = {.table.shape = SHAPE_NONE, .start = top.at, .end = top.at};
    const char *line = top.at;
    for (int i = 0; i < MOST_TITLE_LINES && *line; i++, line = next_line(line)) {
        Header header = read_best_header((ScanCursor){line, top.ended}, hints);
        bool have = found.table.shape != SHAPE_NONE;
        if (header.table.shape != SHAPE_NONE && has_only_titles_above(&header, top.at, top.ended, hints.naming)) {
            if (header.named > 1)
                return header;
            if (!have)
                found = header; // unless the next line is a wider header, of which this is the title
        } else if (have && header.named) {
            break;
        } else if (!have && *line != '#' && found.named < 2 && header.named > found.named) {
            found = header;
            found.table.shape = SHAPE_NONE;
        }
    }
    return found;
}

static bool has_unquoted_delimiter(Dialect dialect, ScanCursor cursor) {
    Error ignored;
    for (Cell cell; *cursor.at && next_cell(dialect, &cursor, &cell, &ignored) == SCAN_FOUND;)
        if (!cell.last)
            return true;
    return false;
}

// The guess goes by the line below the header too.
static bool refuse_header(const Header *header, bool ended, RowNaming naming, Error *error) {
    ColumnGuess guess = {.naming = naming};
    ScanCursor names = {header->start, ended}, values = {header->end, ended};
    Buffer name = {0}, value = {0};
    for (Cell above = {0}, below = {0}; read_cell(header->table.dialect, &names, &above, &name);) {
        below.last |= !read_cell(header->table.dialect, &values, &below, &value);
        if (!is_blank(above.text, above.length))
            column_guess_add(&guess, &(RowValue){JSON_STRING, .text = buffer_text(&value), .length = value.length,
                                                 .name = buffer_text(&name)});
    }
    buffer_free(&name);
    buffer_free(&value);
    RowFieldSet missing = row_names_missing(&header->fields, naming, false);
    return column_guess_refuse(&guess, "column", missing, error);
}

static bool list_columns(const Header *header, bool ended, Table *table, Error *error) {
    ScanCursor cursor = {header->start, ended};
    Buffer name = {0};
    Cell cell = {0};
    for (size_t column = 0; column < table->width && read_cell(table->dialect, &cursor, &cell, &name); column++) {
        RowFieldSet fields = 0;
        for (RowFieldSet rest = header->fields.present; rest; rest &= rest - 1)
            fields |= header->columns[row_first_field(rest)] == column ? 1U << row_first_field(rest) : 0;
        buffer_append(&table->fields, &fields, sizeof fields);
        if (is_blank(cell.text, cell.length))
            buffer_printf(&table->names, "(column %zu)", column + 1);
        else
            buffer_append(&table->names, name.data, strnlen(buffer_text(&name), MOST_COLUMN_NAME_BYTES));
        buffer_append(&table->names, "", 1);
    }
    bool failed = name.failed || table->fields.failed || table->names.failed;
    buffer_free(&name);
    return !failed || fail_memory(error);
}

void table_free(Table *table) {
    buffer_free(&table->fields);
    buffer_free(&table->names);
}

bool table_find_header(ScanCursor *cursor, const DatasetFile *file, char usual_delimiter, Table *table, Buffer *notices,
                       Error *error) {
    RowNaming naming = file->naming;
    TableHints hints = {naming, (file->spec->delimiter ? file->spec->delimiter : "")[0], usual_delimiter};
    const char *at = cursor->at;
    if (strncasecmp(at, "sep=", 4) == 0 && at[4] && at[4] != '\n' && at[4] != '"' && at[5] == '\n') { // Excel's hint
        hints.delimiter = hints.delimiter ? hints.delimiter : at[4];
        cursor->at += 6;
    }
    cursor->at += strspn(cursor->at, "\n");
    const char *top = cursor->at;
    Header header = search_header(*cursor, hints);
    cursor->at = header.start;
    *table = header.table;
    if (table->shape == SHAPE_NONE)
        return refuse_header(&header, cursor->ended, naming, error);
    if (!row_names_check_unique(&header.fields, naming, table->shape, error) ||
        !list_columns(&header, cursor->ended, table, error))
        return false;
    if (!is_blank(top, (size_t)(header.start - top)))
        add_notice(notices, "The %lld line(s) above its header were skipped.",
                   (long long)count_line_ends(at, header.start));
    cursor->at = header.end;
    if (header.cells == 1 && has_unquoted_delimiter(table->dialect, *cursor))
        add_notice(notices, "It has one column, so delimiters in its rows were kept as text.");
    table->dialect.whole_lines = header.cells == 1;
    return true;
}
