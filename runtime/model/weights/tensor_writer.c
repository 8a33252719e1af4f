#include "runtime/model/weights/tensor_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/files.h"
#include "runtime/common/base/json.h"
#include "runtime/common/base/pulse.h"

enum { FLUSH_BYTES = 16 << 20 };

// Keeps at most two pieces on their way to the disk. The final sync is then short, and a slow disk shows as slow
// progress rather than as a stall.
static bool flush_behind(TensorWriter *writer, Error *error) {
    const unsigned wait = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    int64_t settled = writer->settled, flushed = writer->flushed;
    if (writer->unflushed < FLUSH_BYTES)
        return true;
    writer->settled = flushed;
    writer->flushed = writer->position;
    writer->unflushed = 0;
    // A write error is reported only once, so it cannot be left for the final sync to find.
    return (sync_file_range(writer->descriptor, flushed, writer->position - flushed, SYNC_FILE_RANGE_WRITE) == 0 &&
            (flushed == settled || sync_file_range(writer->descriptor, settled, flushed - settled, wait) == 0)) ||
           errno == ENOSYS || fail_errno(error, ERROR_IO, "cannot write %s", writer->path);
}

static bool write_gathered(TensorWriter *writer, Error *error) {
    size_t size = writer->gathered;
    writer->gathered = 0;
    return file_write(writer->descriptor, writer->small_writes, size, writer->path, error);
}

bool tensor_writer_seek(TensorWriter *writer, int64_t position, Error *error) {
    if (position == writer->position)
        return true;
    writer->position = position;
    return write_gathered(writer, error) && (lseek(writer->descriptor, position, SEEK_SET) >= 0 ||
                                             fail_errno(error, ERROR_IO, "cannot write %s", writer->path));
}

bool tensor_writer_add(TensorWriter *writer, const void *bytes, size_t size, Error *error) {
    writer->position += (int64_t)size;
    writer->unflushed += (int64_t)size;
    pulse_advance();
    if (size > sizeof writer->small_writes - writer->gathered && !write_gathered(writer, error))
        return false;
    if (size <= sizeof writer->small_writes) {
        memcpy(writer->small_writes + writer->gathered, bytes, size);
        writer->gathered += size;
    } else if (!file_write(writer->descriptor, bytes, size, writer->path, error)) {
        return false;
    }
    return flush_behind(writer, error);
}

// The name and the shape.
static StoredTensor describe(const TensorEntry *entry) {
    const Tensor *tensor = entry->tensor;
    if (!tensor)
        return *entry->stored;
    StoredTensor described = {.name = (char *)entry->name.text,
                              .dimensions = tensor->dimensions,
                              .shape = {tensor->rows, 1},
                              .rows = tensor->rows,
                              .columns = tensor->columns};
    described.shape[tensor->dimensions - 1] = tensor->columns;
    return described;
}

void tensor_header_print(Buffer *header, const TensorEntry *entries, int count) {
    uint64_t length = 0;
    buffer_append(header, &length, sizeof length);
    buffer_append_text(header, "{\"__metadata__\":{\"format\":\"pt\"}");
    long long offset = 0;
    for (int i = 0; i < count; i++) {
        StoredTensor tensor = describe(&entries[i]);
        long long end = offset + tensor.rows * tensor.columns * (long long)dtype_size(entries[i].dtype);
        buffer_append_text(header, ",");
        json_print_string(header, tensor.name, strlen(tensor.name));
        buffer_printf(header, ":{\"dtype\":\"%s\",\"shape\":[", DTYPE_TRAITS[entries[i].dtype].safetensors_name);
        for (int axis = 0; axis < tensor.dimensions; axis++)
            buffer_printf(header, "%s%lld", axis ? "," : "", (long long)tensor.shape[axis]);
        buffer_printf(header, "],\"data_offsets\":[%lld,%lld]}", offset, end);
        offset = end;
    }
    // Padded with spaces, so that readers can map the values aligned.
    buffer_printf(header, "}%*s", (int)(63 - header->length % 64), "");
    length = header->length - sizeof length;
    if (!header->failed)
        memcpy(header->data, &length, sizeof length);
}

static bool create(TensorWriter *writer, const char *path, int flags, Error *error) {
    *writer = (TensorWriter){.path = path, .descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666)};
    return writer->descriptor >= 0 || fail_errno(error, ERROR_IO, "cannot create %s", path);
}

// With its full size from the start, no network file system takes what lies beyond its own writes for zeros to write.
bool tensor_writer_open_shared(TensorWriter *writer, const char *path, int64_t file_bytes, Error *error) {
    return create(writer, path, 0, error) &&
           (ftruncate(writer->descriptor, file_bytes) == 0 || fail_errno(error, ERROR_IO, "cannot write %s", path));
}

bool tensor_writer_start(TensorWriter *writer, const char *path, const Buffer *header, Error *error) {
    return create(writer, path, O_EXCL, error) &&
           (header->failed ? fail_memory(error) : tensor_writer_add(writer, header->data, header->length, error));
}

bool tensor_writer_finish(TensorWriter *writer, Error *error) {
    if (write_gathered(writer, error))
        return file_finish(writer->descriptor, writer->path, error);
    tensor_writer_abandon(writer);
    return false;
}

void tensor_writer_abandon(TensorWriter *writer) {
    if (writer->descriptor >= 0)
        close(writer->descriptor);
}
