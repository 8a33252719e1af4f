// The input is a Parquet file. Every row that it gives must be JSON.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/common/base/json_view.h"
#include "runtime/data/parquet/reader.h"
#include "tests/fuzz/fuzz.h"

static ColumnUse use_by_initial(const void *context, const char *name) {
    (void)context;
    return *name < 'A' ? COLUMN_PASSED_OVER : *name < 'a' ? COLUMN_OUTLINED : COLUMN_READ;
}

static bool read_rows(ParquetReader *reader, Buffer *row, Error *error) {
    for (JsonView view; parquet_next(reader, row, error);) {
        if (!row->length)
            return true;
        JsonRules rules = {.max_depth = 1000, .nan_is_null = true};
        if (!json_view(row->data, row->length, rules, &view, error) && !strstr(error->message, "appears twice"))
            abort();
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int descriptor = memfd_create("parquet", 0);
    if (write(descriptor, data, size) != (ssize_t)size)
        abort();
    ParquetInput input = {descriptor, (int64_t)size, .max_row_bytes = 1 << 16, .max_held_bytes = 1 << 24,
                          .max_cost = 1 << 20};
    Error error;
    Buffer row = {0};
    ParquetReader *reader = parquet_open(input, (ColumnChoice){use_by_initial, NULL}, &error);
    if (!(reader && read_rows(reader, &row, &error)) && error.code != ERROR_BAD_DATASET)
        abort();
    parquet_close(reader);
    buffer_free(&row);
    close(descriptor);
    return 0;
}
