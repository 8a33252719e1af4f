#include "runtime/data/parquet/reader.h"

#include <stdlib.h>

#include "runtime/data/parquet/records.h"

struct ParquetReader {
    ParquetFile file;
    ParquetFooter footer;
    ParquetSchema schema;
    ParquetChunk *chunks;
    int64_t rows_left; // in the row group
};

bool parquet_recognise(int descriptor, int64_t bytes, bool *is_parquet, Error *error) {
    return parquet_footer_recognise(&(ParquetFile){.input = {.descriptor = descriptor, .bytes = bytes}}, is_parquet,
                                    error);
}

ParquetReader *parquet_open(ParquetInput input, ColumnChoice choice, Error *error) {
    ParquetReader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        fail_memory(error);
        return NULL;
    }
    reader->file.input = input;
    if (parquet_footer_read(&reader->footer, &reader->file, error) &&
        parquet_schema_build(&reader->schema, &reader->footer, choice, error) &&
        ((reader->chunks = calloc(reader->footer.column_count + 1, sizeof *reader->chunks)) || fail_memory(error)))
        return reader;
    parquet_close(reader);
    return NULL;
}

void parquet_close(ParquetReader *reader) {
    if (!reader)
        return;
    free(reader->chunks);
    parquet_schema_free(&reader->schema);
    parquet_footer_free(&reader->footer);
    buffer_free(&reader->file.packed);
    free(reader);
}

bool parquet_note(const ParquetReader *reader, const char *key, Buffer *value, Error *error) {
    return parquet_footer_note(&reader->footer, key, value, error);
}

static bool start_group(ParquetReader *reader, Error *error) {
    if (!parquet_footer_next_group(&reader->footer, &reader->rows_left, reader->chunks, error) ||
        !parquet_file_spend(&reader->file, reader->rows_left, error))
        return false;
    ParquetColumn *column = reader->schema.columns, *end = column + reader->schema.column_count;
    for (size_t i = 0; i < reader->footer.column_count; i++) {
        if (column == end || column->index != i)
            parquet_file_pass(&reader->file, reader->chunks[i].bytes);
        else if (parquet_column_start(column, &reader->file, reader->chunks[i], error))
            column++;
        else
            return fail_in_column(column->name, error);
    }
    return reader->rows_left || parquet_records_check_ended(&reader->schema, error);
}

bool parquet_next(ParquetReader *reader, Buffer *json, Error *error) {
    buffer_clear(json);
    while (!reader->rows_left && reader->footer.groups_left)
        if (!start_group(reader, error))
            return false;
    if (!reader->rows_left) {
        parquet_file_pass(&reader->file, reader->file.input.bytes);
        return reader->footer.rows_awaited <= 0 || fail_damaged(error, "it has fewer rows than it states");
    }
    reader->footer.rows_awaited -= reader->footer.rows_awaited > 0;
    return parquet_record_print(&reader->schema, (size_t)reader->file.input.max_row_bytes, json, error) &&
           parquet_file_spend(&reader->file, (int64_t)json->length, error) &&
           (--reader->rows_left || parquet_records_check_ended(&reader->schema, error));
}
