#include "runtime/data/sources/parquet_source.h"

#include <stdlib.h>

#include "runtime/common/base/pulse.h"
#include "runtime/data/parquet/reader.h"
#include "runtime/data/sources/json_row.h"
#include "runtime/data/sources/row_names.h"
#include "runtime/data/sources/unpacker.h"

// Writers end a page only after a whole batch of values, so one that holds books can take hundreds of megabytes.
static const int64_t MAX_HELD_BYTES = INT64_C(4) << 30;

typedef struct {
    RowSource source;
    const DatasetFile *file;
    ParquetReader *reader;
    Buffer json;
    int64_t rows;
} ParquetSource;

static bool next_row(RowSource *source, RawRow *row, Error *error) {
    ParquetSource *parquet = (ParquetSource *)source;
    Buffer *json = &parquet->json;
    if (!parquet_next(parquet->reader, json, error))
        return fail_within(error, ERROR_BAD_DATASET, "%s, row %lld", parquet->file->name, (long long)parquet->rows + 1);
    pulse_advance(); // one page can hold any number of rows that `skip` passes over
    *row = json->length ? (RawRow){.bytes = json->data, .length = json->length, .line = ++parquet->rows} : (RawRow){0};
    return true;
}

// Line ends within a JSON column do not move a fault to another row.
static bool parse_row(const RowSource *source, RawRow *row, RowFields *fields, Error *error) {
    int64_t number = row->line;
    bool parsed = json_row_parse(((const ParquetSource *)source)->file->naming, row, fields, error);
    row->line = number;
    return parsed;
}

static void close_parquet(RowSource *source) {
    ParquetSource *parquet = (ParquetSource *)source;
    parquet_close(parquet->reader);
    buffer_free(&parquet->json);
    free(parquet);
}

// Of a picture or a sound, all that counts is whether a row has one.
static ColumnUse use_of_column(const void *context, const char *name) {
    const RowNaming *naming = context;
    RowFieldSet fields = row_names_claim(&(RowNames){0}, *naming, name, false);
    // Beside an answer, these two show whether it is the one to learn.
    RowFieldSet wanted = naming->task == TASK_CAUSAL_LM ? ROW_HAS(LABEL) | ROW_HAS(CHOSEN) : 0;
    for (RowShape shape = 0; shape < SHAPE_NONE; shape++)
        wanted |= ROW_SHAPES[shape].task == naming->task ? row_shape_fields(shape) : 0;
    return fields & ROW_MEDIA ? COLUMN_OUTLINED : fields & wanted ? COLUMN_READ : COLUMN_PASSED_OVER;
}

bool parquet_source_recognise(const DatasetFile *file, bool *is_parquet, Error *error) {
    return parquet_recognise(file->descriptor, file->bytes, is_parquet, error) ||
           fail_within(error, ERROR_BAD_DATASET, "%s", file->name);
}

RowSource *parquet_source_open(const DatasetFile *file, Error *error) {
    ParquetSource *parquet = malloc(sizeof *parquet);
    if (!parquet) {
        fail_memory(error);
        return NULL;
    }
    ParquetInput input = {.descriptor = file->descriptor,
                          .bytes = file->bytes,
                          .max_row_bytes = MAX_ROW_BYTES,
                          .max_held_bytes = MAX_HELD_BYTES,
                          .max_cost = max_unpacked_bytes(file)};
    *parquet = (ParquetSource){.source = {.next = next_row, .parse = parse_row, .close = close_parquet, .unit = "row"},
                               .file = file,
                               .reader = parquet_open(input, (ColumnChoice){use_of_column, &file->naming}, error)};
    if (parquet->reader)
        return &parquet->source;
    error_wrap(error, ERROR_BAD_DATASET, "%s", file->name);
    free(parquet);
    return NULL;
}
