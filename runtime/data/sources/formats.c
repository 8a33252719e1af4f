#include "runtime/data/sources/formats.h"

#include <strings.h>

#include "runtime/data/sources/json_source.h"
#include "runtime/data/sources/line_source.h"
#include "runtime/data/sources/table_source.h"
#include "runtime/data/sources/unpacker.h"

typedef struct {
    const char *name; // the spec's word for it, and its extension
    const char *other_extension;
    bool has_delimiter;
    RowSource *(*open)(TextWindow *window, Error *error);
} FileFormat;

enum { TEXT, JSON_LINES, JSON, CSV, TSV };

static const FileFormat FORMATS[] = {
    [TEXT] = {"text", .open = line_source_open},
    [JSON_LINES] = {"jsonl", "ndjson", .open = json_lines_source_open},
    [JSON] = {"json", .open = json_source_open},
    [CSV] = {"csv", .has_delimiter = true, .open = csv_source_open},
    [TSV] = {"tsv", "tab", .has_delimiter = true, .open = tsv_source_open},
};

static bool is_word(const char *word, const char *text, size_t length) {
    return word && strlen(word) == length && strncasecmp(word, text, length) == 0;
}

static const FileFormat *format_named(const char *word, size_t length) {
    for (const FileFormat *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++)
        if (is_word(format->name, word, length) || is_word(format->other_extension, word, length))
            return format;
    return &FORMATS[TEXT];
}

static const FileFormat *format_by_extension(const char *name) {
    size_t length = unpacked_name_length(name);
    const char *dot = memrchr(name, '.', length);
    return dot ? format_named(dot + 1, length - (size_t)(dot + 1 - name)) : &FORMATS[TEXT];
}

const char *format_of_name(const char *name) {
    return format_by_extension(name)->name;
}

// Spreadsheets save tables as .txt, and a `delimiter` or `text_field` shows that one is meant.
static const FileFormat *format_by_content(const TextWindow *window) {
    const DatasetSpec *spec = window->file->spec;
    if (json_source_recognises(window))
        return &FORMATS[JSON_LINES];
    bool asks_for_table = spec->delimiter || (spec->text_field && strcmp(spec->text_field, "text") != 0);
    return &FORMATS[asks_for_table || table_source_recognises(window) ? TSV : TEXT];
}

static const FileFormat *choose_format(const TextWindow *window) {
    DatasetFile *file = window->file;
    if (file->spec->format)
        return format_named(file->spec->format, strlen(file->spec->format));
    const FileFormat *format = format_by_extension(text_stream_name(window->stream));
    if (format == &FORMATS[TEXT] && (format = format_by_content(window)) != &FORMATS[TEXT])
        add_notice(&file->notices, "It was read as %s; set `format` to \"text\" to train on its lines as they are.",
                   format->has_delimiter ? "a table" : "JSON");
    return format;
}

static bool check_suits(const FileFormat *format, const TextWindow *window, Error *error) {
    const DatasetFile *file = window->file;
    if (format != &FORMATS[TEXT] && strncmp(window->cursor.at, "```", 3) == 0) {
        error_set(error, ERROR_BAD_DATASET, "the data is inside a Markdown code fence; remove the lines with ```");
        return fail_on_line(file->name, 1, error);
    }
    return format->has_delimiter || !file->spec->delimiter ||
           fail(error, ERROR_BAD_DATASET, "%s: `delimiter` applies only to CSV and TSV", file->name);
}

RowSource *format_open(DatasetFile *file, Error *error) {
    TextWindow *window = text_window_open(file, error);
    if (!window)
        return NULL;
    const FileFormat *format = choose_format(window);
    RowSource *source = check_suits(format, window, error) ? format->open(window, error) : NULL;
    if (!source)
        text_window_close(window);
    return source;
}
