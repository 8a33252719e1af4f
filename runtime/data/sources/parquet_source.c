#include "runtime/data/sources/parquet_source.h"

#include <stdlib.h>

#include "runtime/common/base/pulse.h"
#include "runtime/data/parquet/reader.h"
#include "runtime/data/sources/json_row.h"
#include "runtime/data/sources/row_names.h"
#include "runtime/data/sources/unpacker.h"

// Writers end a page only after a whole batch of values, so one that holds books can take hundreds of megabytes.
static const int64_t MAX_HELD_BYTES = INT64_C(4) << 30;
enum { MAX_CLASS_NAMES_BYTES = 1 << 20 };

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

// `datasets` notes each column's type, and a ClassLabel's has the names of its numbers.
static bool find_class_names(DatasetFile *file, JsonView note, Error *error) {
    RowNames columns = {0};
    Buffer column = {0};
    JsonView names = {0};
    JsonItems features = json_items(json_view_member(json_view_member(note, "info"), "features"));
    while (json_items_next(&features) && features.key.start) {
        buffer_clear(&column);
        json_view_append(features.key, &column);
        if (row_names_claim(&columns, file->naming, buffer_text(&column), false) & ROW_HAS(LABEL))
            names = json_view_member(features.value, "names");
    }
    size_t count = 0;
    bool are_strings = json_view_kind(names) == JSON_LIST;
    for (JsonItems items = json_items(names); json_items_next(&items); count++)
        are_strings &= json_view_kind(items.value) == JSON_STRING;
    if (are_strings && count >= 2 && names.end - names.start <= MAX_CLASS_NAMES_BYTES)
        buffer_append(&file->class_names, names.start, (size_t)(names.end - names.start));
    bool is_whole = !column.failed && !file->class_names.failed;
    buffer_free(&column);
    return is_whole || fail_memory(error);
}

// A note that is not JSON is some other program's.
static bool read_class_names(DatasetFile *file, const ParquetReader *reader, Error *error) {
    Buffer text = {0};
    JsonView note;
    bool read =
        parquet_note(reader, "huggingface", &text, error) &&
        (json_view(buffer_text(&text), text.length, (JsonRules){JSON_MAX_DEPTH, .refuses_nul = true}, &note, error)
             ? find_class_names(file, note, error)
             : error->code == ERROR_INVALID_JSON);
    buffer_free(&text);
    return read;
}

bool parquet_source_recognise(const DatasetFile *file, bool *is_parquet, Error *error) {
    return parquet_recognise(file->descriptor, file->bytes, is_parquet, error) ||
           fail_within(error, ERROR_BAD_DATASET, "%s", file->name);
}

RowSource *parquet_source_open(DatasetFile *file, Error *error) {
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
    if (parquet->reader && (file->naming.task != TASK_CLASSIFICATION || read_class_names(file, parquet->reader, error)))
        return &parquet->source;
    error_wrap(error, ERROR_BAD_DATASET, "%s", file->name);
    close_parquet(&parquet->source);
    return NULL;
}
