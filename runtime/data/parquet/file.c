#include "runtime/data/parquet/file.h"

#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

enum { PIECE_BYTES = 4 << 20, KEPT_BYTES = 4 << 20 };

bool parquet_file_read(const ParquetFile *file, int64_t offset, void *bytes, size_t size, Error *error) {
    for (int64_t done = 0; done < (int64_t)size;) {
        size_t piece = (size_t)min_i64((int64_t)size - done, PIECE_BYTES);
        ssize_t taken = pread(file->input.descriptor, (char *)bytes + done, piece, offset + done);
        if (taken < 0)
            return fail_errno(error, ERROR_IO, "cannot read the file");
        if (taken == 0)
            return fail_damaged(error, "the file ends too soon");
        done += taken;
        pulse_advance();
    }
    return true;
}

void parquet_file_pass(ParquetFile *file, int64_t bytes) {
    file->passed_bytes += min_i64(bytes, file->input.bytes - file->passed_bytes);
    pulse_set_progress(file->passed_bytes, file->input.bytes, "bytes");
}

bool parquet_file_spend(ParquetFile *file, int64_t cost, Error *error) {
    if (cost > file->input.max_cost - file->cost)
        return fail(error, ERROR_BAD_DATASET,
                    "it unpacks to more than %lld MiB, the limit for a file of its size; if that is meant, save it "
                    "as JSON Lines",
                    (long long)(file->input.max_cost >> 20));
    file->cost += cost;
    return true;
}

bool parquet_file_hold(ParquetFile *file, Buffer *room, size_t size, Error *error) {
    parquet_file_release(file, room);
    if (size + PARQUET_PADDING >= room->capacity) {
        file->held_bytes -= (int64_t)room->capacity;
        buffer_free(room); // growing it would copy what is not wanted
        if ((int64_t)size > file->input.max_held_bytes - file->held_bytes)
            return fail(error, ERROR_BAD_DATASET,
                        "its pages need more than the limit of %lld MiB at once; save it with smaller row groups",
                        (long long)(file->input.max_held_bytes >> 20));
        if (!buffer_reserve(room, size + PARQUET_PADDING))
            return fail_memory(error);
        file->held_bytes += (int64_t)room->capacity;
    }
    room->length = size;
    memset(room->data + size, 0, PARQUET_PADDING);
    return true;
}

void parquet_file_release(ParquetFile *file, Buffer *room) {
    room->length = 0;
    if (room->capacity > KEPT_BYTES) {
        file->held_bytes -= (int64_t)room->capacity;
        buffer_free(room);
    }
}
