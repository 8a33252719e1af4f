#include "runtime/data/sources/formats.h"

#include <strings.h>

#include "runtime/data/sources/json_source.h"
#include "runtime/data/sources/line_source.h"
#include "runtime/data/sources/parquet_source.h"
#include "runtime/data/sources/table_source.h"
#include "runtime/data/sources/unpacker.h"

typedef struct {
    const char *name; // the spec's word for it, and its extension
    const char *other_extension;
    bool has_delimiter;
    RowSource *(*open)(TextWindow *window, Error *error); // NULL for what is not text
} FileFormat;

enum { TEXT, JSON_LINES, JSON, CSV, TSV, PARQUET };

static const FileFormat FORMATS[] = {
    [TEXT] = {"text", .open = line_source_open},
    [JSON_LINES] = {"jsonl", "ndjson", .open = json_lines_source_open},
    [JSON] = {"json", .open = json_source_open},
    [CSV] = {"csv", .has_delimiter = true, .open = csv_source_open},
    [TSV] = {"tsv", "tab", .has_delimiter = true, .open = tsv_source_open},
    [PARQUET] = {"parquet", .open = NULL},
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

static const FileFormat *stated_format(const DatasetSpec *spec) {
    return spec->format ? format_named(spec->format, strlen(spec->format)) : NULL;
}

// Text under a Parquet file's name is read only if it has rows of its own: it is more often a failed download.
static const FileFormat *choose_text_format(const TextWindow *window) {
    DatasetFile *file = window->file;
    if (file->spec->format)
        return stated_format(file->spec);
    const FileFormat *named = format_by_extension(text_stream_name(window->stream));
    if ((named != &FORMATS[TEXT] && named != &FORMATS[PARQUET]) || file->spec->sample_by != SAMPLE_BY_LINE)
        return named;
    const FileFormat *found = format_by_content(window);
    if (found == &FORMATS[TEXT])
        return named;
    add_notice(&file->notices, "It was read as %s%s.", found->has_delimiter ? "a table" : "JSON",
               file->naming.task == TASK_CAUSAL_LM ? "; set `format` to \"text\" to train on its lines as they are"
                                                   : "");
    return found;
}

static bool check_options(const FileFormat *format, const DatasetFile *file, Error *error) {
    const DatasetSpec *spec = file->spec;
    if (spec->delimiter && !format->has_delimiter)
        return fail(error, ERROR_BAD_DATASET, "%s: `delimiter` applies only to CSV and TSV", file->name);
    if (spec->encoding && format == &FORMATS[PARQUET])
        return fail(error, ERROR_BAD_DATASET, "%s: `encoding` does not apply to Parquet, whose text is always UTF-8",
                    file->name);
    if (spec->sample_by != SAMPLE_BY_LINE && format != &FORMATS[TEXT])
        return fail(error, ERROR_BAD_DATASET, "%s: `sample_by` applies only to text, and its format is \"%s\"%s",
                    file->name, format->name, format->open ? "; set `format` to \"text\" to read it as that" : "");
    return true;
}

static bool check_suits_text(const FileFormat *format, const TextWindow *window, Error *error) {
    const DatasetFile *file = window->file;
    if (!format->open)
        return fail(error, ERROR_BAD_DATASET,
                    "%s is not a Parquet file, since it does not start as one; fetch it again, or set `format` to what "
                    "it is",
                    file->name);
    if (format != &FORMATS[TEXT] && strncmp(window->cursor.at, "```", 3) == 0) {
        error_set(error, ERROR_BAD_DATASET, "the data is inside a Markdown code fence; remove the lines with ```");
        return fail_on_line(file->name, 1, error);
    }
    return check_options(format, file, error);
}

static RowSource *open_text(DatasetFile *file, Error *error) {
    TextWindow *window = text_window_open(file, error);
    if (!window)
        return NULL;
    const FileFormat *format = choose_text_format(window);
    RowSource *source = check_suits_text(format, window, error) ? format->open(window, error) : NULL;
    if (!source)
        text_window_close(window);
    return source;
}

static RowSource *open_parquet(DatasetFile *file, Error *error) {
    const FileFormat *stated = stated_format(file->spec);
    if (stated && stated != &FORMATS[PARQUET]) {
        error_set(error, ERROR_BAD_DATASET, "%s is a Parquet file, but `format` is \"%s\"; leave `format` out",
                  file->name, stated->name);
        return NULL;
    }
    return check_options(&FORMATS[PARQUET], file, error) ? parquet_source_open(file, error) : NULL;
}

RowSource *format_open(DatasetFile *file, Error *error) {
    bool is_parquet;
    if (!parquet_source_recognise(file, &is_parquet, error))
        return NULL;
    return is_parquet ? open_parquet(file, error) : open_text(file, error);
}
