#include "runtime/data/reader.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/data/json_rows.h"
#include "runtime/data/source.h"

enum { HEAD_BYTES = 1 << 18 }; // what the format and header are judged by

struct Reader {
    const DatasetRequest *request;
    int64_t file_bytes, skip, limit, rows; // `rows` have been met so far, not counting blank ones
    RecordLayout layout;
    bool by_lines;
    JsonPlace json_place;
    Buffer header, cells; // of a table: the header as written, and the last row

    Source *source;
    Buffer window;
    Cursor cursor; // in `window`
    int64_t line;  // of `cursor`
    bool source_failed;
    Error source_error; // counts only if the text before it runs out
};

bool fail_on_line(const DatasetRequest *request, int64_t line, Error *error) {
    return fail_within(error, ERROR_BAD_DATASET, "%s, line %lld", request->display_name, (long long)line);
}

static Format format_named(const char *name, size_t length) {
    static const struct {
        const char *name;
        Format format;
    } NAMES[] = {{"text", FORMAT_TEXT},   {"txt", FORMAT_TEXT},     {"md", FORMAT_TEXT},
                 {"jsonl", FORMAT_JSONL}, {"ndjson", FORMAT_JSONL}, {"json", FORMAT_JSON},
                 {"csv", FORMAT_CSV},     {"tsv", FORMAT_TSV},      {"tab", FORMAT_TSV}};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strlen(NAMES[i].name) == length && strncasecmp(name, NAMES[i].name, length) == 0)
            return NAMES[i].format;
    return FORMAT_UNKNOWN;
}

Format format_of_name(const char *name) {
    size_t length = strlen(name);
    if (length > 3 && strcasecmp(name + length - 3, ".gz") == 0)
        length -= 3;
    const char *dot = memrchr(name, '.', length);
    return dot ? format_named(dot + 1, length - (size_t)(dot + 1 - name)) : FORMAT_UNKNOWN;
}

static size_t pending_bytes(const Reader *reader) {
    return reader->window.length - (size_t)(reader->cursor.at - buffer_text(&reader->window));
}

// Reads until `wanted` bytes lie beyond the cursor, or no more come. A failure of the machine counts at once, or the
// format might be judged by less of the file than another time.
static bool extend_window(Reader *reader, size_t wanted, Error *error) {
    buffer_consume(&reader->window, reader->window.length - pending_bytes(reader));
    while (reader->window.length < wanted && !reader->cursor.ended && !reader->source_failed)
        reader->source_failed =
            !source_read(reader->source, &reader->window, &reader->cursor.ended, &reader->source_error);
    reader->cursor.at = buffer_text(&reader->window);
    pulse_advance();
    pulse_set_progress(min_i64(source_offset(reader->source), reader->file_bytes), reader->file_bytes, "bytes");
    if (!reader->source_failed || reader->source_error.code == ERROR_BAD_DATASET)
        return true;
    *error = reader->source_error;
    return false;
}

static void move_to(Reader *reader, const char *at) {
    reader->line += count_line_ends(reader->cursor.at, at);
    reader->cursor.at = at;
}

static bool report_source_error(Reader *reader, Error *error) {
    *error = reader->source_error;
    move_to(reader, reader->cursor.at + pending_bytes(reader));
    return fail_on_line(reader->request, reader->line, error);
}

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " \t\n");
}

static bool starts_like_json_rows(const char *at) {
    at = skip_spaces(at);
    if (*at == '[')
        at = skip_spaces(at + 1);
    if (*at != '{' || *(at = skip_spaces(at + 1)) != '"')
        return false;
    at += 1 + strcspn(at + 1, "\"\n");
    return *at == '"' && *skip_spaces(at + 1) == ':';
}

static bool start_table(Reader *reader, TableHints hints, Buffer *notices, Error *error) {
    Cursor cursor = reader->cursor;
    reader->layout.kind = RECORDS_CELLS;
    if (*skip_spaces(cursor.at) == '\0' && cursor.ended) { // an empty file, which the caller reports as such
        move_to(reader, skip_spaces(cursor.at));
        return true;
    }
    bool found = table_find_header(&cursor, hints, &reader->layout.table, notices, error);
    if (found && reader->layout.table.width > 1) {
        const char *end = cursor.at - (cursor.at[-1] == '\n');
        const char *above = memrchr(reader->cursor.at, '\n', (size_t)(end - reader->cursor.at));
        const char *start = above ? above + 1 : reader->cursor.at;
        buffer_append(&reader->header, start, (size_t)(cursor.at - start));
        if (reader->header.failed)
            return fail_memory(error);
    }
    move_to(reader, cursor.at);
    if (!found && reader->source_failed)
        return report_source_error(reader, error);
    return found || fail_on_line(reader->request, reader->line, error);
}

// The content decides between an array, a value on each line, and values spread over lines: names often mislead.
static void start_json(Reader *reader, Format format) {
    const char *first = skip_spaces(reader->cursor.at);
    reader->layout.kind = RECORDS_JSON;
    if (*first == '[') {
        reader->json_place = JSON_BEFORE_ELEMENT;
        move_to(reader, first + 1);
    } else {
        reader->by_lines = format == FORMAT_JSONL && !(*first == '{' && first[1 + strspn(first + 1, " \t")] == '\n');
    }
}

// In prose a space follows each comma or semicolon, so without a `text_field` such a line is no header.
static bool starts_like_table(Cursor cursor, TableHints hints) {
    Table table;
    Buffer notices = {0};
    Error ignored;
    bool is_table = table_find_header(&cursor, hints, &table, &notices, &ignored) && table.width > 1 && !notices.length;
    buffer_free(&notices);
    return is_table && (hints.text_field || table.dialect.delimiter == '\t' || !table.dialect.padded);
}

// For a name that says "text" or nothing. Spreadsheets save tables as .txt, and a `text_field` shows that one is meant.
static Format guess_format(const Reader *reader, TableHints hints) {
    if (starts_like_json_rows(reader->cursor.at))
        return FORMAT_JSONL;
    if (hints.delimiter || (hints.text_field && strcmp(hints.text_field, "text") != 0))
        return FORMAT_TSV;
    return starts_like_table(reader->cursor, hints) ? FORMAT_TSV : FORMAT_TEXT;
}

static bool start_format(Reader *reader, Buffer *notices, Error *error) {
    const DatasetRequest *request = reader->request;
    const char *given = json_string(request->options, "format", NULL);
    TableHints hints = {json_string(request->options, "text_field", NULL),
                        json_string(request->options, "delimiter", "")[0], '\t'};
    Format format = given ? format_named(given, strlen(given)) : format_of_name(request->display_name);
    if (!given && (format == FORMAT_UNKNOWN || format == FORMAT_TEXT)) {
        format = guess_format(reader, hints);
        if (format != FORMAT_TEXT)
            add_notice(notices, "It was read as %s; set `format` to \"text\" to train on its lines as they are.",
                       format == FORMAT_JSONL ? "JSON" : "a table");
    }
    if (format != FORMAT_TEXT && strncmp(reader->cursor.at, "```", 3) == 0) {
        error_set(error, ERROR_BAD_DATASET, "the data is inside a Markdown code fence; remove the lines with ```");
        return fail_on_line(request, 1, error);
    }
    if (format == FORMAT_CSV || format == FORMAT_TSV) {
        hints.usual_delimiter = format == FORMAT_CSV ? ',' : '\t';
        return start_table(reader, hints, notices, error);
    }
    if (hints.delimiter)
        return fail(error, ERROR_BAD_DATASET, "%s: `delimiter` applies only to CSV and TSV", request->display_name);
    if (format == FORMAT_JSON || format == FORMAT_JSONL) {
        start_json(reader, format);
        return true;
    }
    reader->by_lines = true;
    return !hints.text_field || strcmp(hints.text_field, "text") == 0 ||
           fail(error, ERROR_BAD_DATASET, "%s: a text file has no fields for `text_field` to name",
                request->display_name);
}

Reader *reader_open(const DatasetRequest *request, int descriptor, int64_t file_bytes, Buffer *notices, Error *error) {
    Reader *reader = malloc(sizeof *reader);
    if (!reader) {
        fail_memory(error);
        return NULL;
    }
    *reader = (Reader){
        .request = request,
        .file_bytes = file_bytes,
        .skip = json_integer(request->options, "skip", 0),
        .limit = json_integer(request->options, "limit", JSON_MAX_INTEGER),
        .line = 1,
    };
    const char *encoding = json_string(request->options, "encoding", NULL);
    if ((reader->source = source_open(descriptor, request->display_name, encoding, notices, error))) {
        if (buffer_reserve(&reader->window, HEAD_BYTES) || fail_memory(error)) {
            reader->cursor.at = reader->window.data;
            if (extend_window(reader, HEAD_BYTES, error) && start_format(reader, notices, error))
                return reader;
        }
    }
    reader_close(reader);
    return NULL;
}

void reader_close(Reader *reader) {
    if (!reader)
        return;
    source_close(reader->source);
    buffer_free(&reader->window);
    buffer_free(&reader->header);
    buffer_free(&reader->cells);
    free(reader);
}

const RecordLayout *reader_layout(const Reader *reader) {
    return &reader->layout;
}

int64_t reader_skipped(const Reader *reader) {
    return min_i64(reader->rows, reader->skip);
}

static Scan scan_line(Cursor *cursor, Record *record) {
    const char *end = strchrnul(cursor->at, '\n');
    if (*end == '\0' && !cursor->ended)
        return SCAN_NEEDS_MORE;
    size_t length = (size_t)(end - cursor->at);
    *record = (Record){.text = cursor->at, .length = length, .blank = is_blank(cursor->at, length)};
    cursor->at = end + (*end != '\0');
    return SCAN_FOUND;
}

static Scan scan_cells(Reader *reader, Cursor *cursor, Record *record, Error *error) {
    const Buffer *header = &reader->header;
    bool repeats_header = header->length && strncmp(cursor->at, header->data, header->length) == 0;
    Scan scan = table_next_row(&reader->layout.table, cursor, &reader->cells, &record->blank, error);
    if (reader->cells.failed && !fail_memory(error))
        return SCAN_FAILED;
    record->text = buffer_text(&reader->cells);
    record->length = reader->cells.length;
    record->blank |= repeats_header;
    return scan;
}

// Leaves the cursor at the start of the record, and gives its end.
static Scan scan_record(Reader *reader, Record *record, const char **end, Error *error) {
    *record = (Record){0};
    if (strncmp(reader->cursor.at, "\xef\xbb\xbf", 3) == 0) // joining files leaves their byte-order marks
        reader->cursor.at += 3;
    Cursor cursor = reader->cursor;
    Scan scan;
    if (reader->layout.kind == RECORDS_JSON && !reader->by_lines) {
        scan = json_next_row(&reader->json_place, &cursor, record, error);
        move_to(reader, record->text ? record->text : cursor.at);
    } else if (*cursor.at == '\0') {
        scan = cursor.ended ? SCAN_FOUND : SCAN_NEEDS_MORE;
    } else {
        scan = reader->by_lines ? scan_line(&cursor, record) : scan_cells(reader, &cursor, record, error);
    }
    *end = cursor.at;
    return scan;
}

static bool refuse_long_row(const Reader *reader, Error *error) {
    error_set(error, ERROR_BAD_DATASET, "the row is longer than the limit of 16 MiB%s",
              reader->by_lines ? "" : ", or a quote or bracket in it is never closed");
    return fail_on_line(reader->request, reader->line, error);
}

static bool read_record(Reader *reader, Record *record, Error *error) {
    const char *end;
    Scan scan;
    while ((scan = scan_record(reader, record, &end, error)) == SCAN_NEEDS_MORE) {
        size_t pending = pending_bytes(reader);
        if (pending > MAX_ROW_BYTES)
            return refuse_long_row(reader, error);
        if (reader->source_failed)
            return report_source_error(reader, error);
        // Doubling keeps the rescanning of a long row linear.
        if (!extend_window(reader, (size_t)min_i64(2 * (int64_t)pending, MAX_ROW_BYTES) + 1, error))
            return false;
    }
    if (scan == SCAN_FAILED)
        return fail_on_line(reader->request, reader->line, error);
    size_t length = (size_t)(end - reader->cursor.at);
    if (length > MAX_ROW_BYTES && length - (reader->cursor.at[length - 1] == '\n') > MAX_ROW_BYTES)
        return refuse_long_row(reader, error);
    record->line = reader->line;
    move_to(reader, end);
    return true;
}

bool reader_next(Reader *reader, Record *record, Error *error) {
    while (reader->rows - reader->skip < reader->limit) {
        if (!read_record(reader, record, error))
            return false;
        bool skipped = reader->rows < reader->skip;
        reader->rows += record->text && !record->blank;
        if (!record->text || !skipped)
            return true;
    }
    *record = (Record){0};
    return true;
}
