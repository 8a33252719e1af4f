// Usage: parquet-driver FILE [UNREAD_COLUMN]
// Prints each row of a Parquet file, with a NUL after it.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/data/parquet/reader.h"

static ColumnUse use_of(const void *unread, const char *name) {
    return unread && strcmp(name, unread) == 0 ? COLUMN_PASSED_OVER : COLUMN_READ;
}

int main(int count, char **arguments) {
    int descriptor = count >= 2 ? open(arguments[1], O_RDONLY) : -1;
    if (descriptor < 0)
        return 2;
    ParquetInput input = {descriptor, lseek(descriptor, 0, SEEK_END), .max_row_bytes = INT32_MAX,
                          .max_held_bytes = INT32_MAX, .max_cost = INT64_MAX};
    Error error;
    Buffer row = {0};
    ParquetReader *reader = parquet_open(input, (ColumnChoice){use_of, arguments[2]}, &error);
    bool read = reader;
    while (read && (read = parquet_next(reader, &row, &error)) && row.length)
        fwrite(row.data, 1, row.length + 1, stdout);
    if (!read)
        fprintf(stderr, "%s\n", error.message);
    parquet_close(reader);
    buffer_free(&row);
    return !read;
}
