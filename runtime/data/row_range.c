#include "runtime/data/row_range.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/data/sources/formats.h"

static Digest *current_digest(const RowRange *range) {
    return range->digests ? &range->digests[range->reading->files] : NULL;
}

// A failed export or download leaves one.
static bool pass_over_empty(DatasetFile *file, Error *error) {
    add_notice(&file->warning, "It is empty.");
    return strcmp(format_of_name(file->name), "parquet") != 0 ||
           fail(error, ERROR_BAD_DATASET, "%s is empty, which no Parquet file is; fetch or write it again", file->name);
}

RowFile *row_range_file(RowRange *range, Error *error) {
    if (range->current)
        return range->current;
    RowFile *file = calloc(1, sizeof *file);
    if (!(file ? input_file_open(&file->input, range->files, range->reading->files, error) : fail_memory(error))) {
        free(file);
        return NULL;
    }
    range->current = file;
    file->index = range->reading->files;
    const InputFile *input = &file->input;
    file->file = (DatasetFile){.name = input->name,
                               .descriptor = input->descriptor,
                               .bytes = input->status.st_size,
                               .spec = range->spec,
                               .naming = range->naming,
                               .follows_open_line = range->line_is_open};
    if (range->digests && !input_file_digest(input, current_digest(range), error))
        return NULL;
    if (file->file.bytes == 0)
        return pass_over_empty(&file->file, error) ? file : NULL;
    return (file->source = format_open(&file->file, error)) ? file : NULL;
}

static bool reached_limit(const RowRange *range) {
    return range->spec->has.limit && range->taken == range->spec->limit;
}

static bool leave_file(RowRange *range, Error *error) {
    RowFile *file = range->current;
    DatasetReading *reading = range->reading;
    if (file->file.notices.failed || file->file.warning.failed)
        return fail_memory(error);
    if (!input_file_unchanged(&file->input, current_digest(range), error))
        return false;
    remarks_add(&reading->notices, reading->files, buffer_text(&file->file.notices));
    remarks_add(&reading->warnings, reading->files, buffer_text(&file->file.warning));
    reading->files++;
    input_file_close(&file->input);
    range->current = NULL;
    return true;
}

bool row_range_next(RowRange *range, RawRow *row, Error *error) {
    RowSource *source = range->current->source;
    while (source && !reached_limit(range)) {
        *row = (RawRow){0};
        if (!source->next(source, row, error))
            return false;
        if (!row->bytes)
            break;
        if (range->skipped == range->spec->skip) {
            range->taken += !row->blank;
            if (!row->blank && row->length)
                range->line_is_open = row->bytes[row->length - 1] != '\n';
            return true;
        }
        range->skipped += !row->blank;
    }
    *row = (RawRow){0};
    return leave_file(range, error);
}

bool row_range_ended(const RowRange *range) {
    return !range->current && (reached_limit(range) || range->reading->files == range->files->count);
}

void row_range_abandon(RowRange *range, Error *error) {
    if (range->current)
        input_file_unchanged(&range->current->input, NULL, error);
    row_file_free(range->current);
    range->current = NULL;
}

void row_file_free(RowFile *file) {
    if (!file)
        return;
    if (file->source)
        file->source->close(file->source);
    input_file_close(&file->input);
    buffer_free(&file->file.notices);
    buffer_free(&file->file.warning);
    buffer_free(&file->file.class_names);
    free(file);
}
