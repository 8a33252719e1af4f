#include "runtime/common/logs/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"

enum { BLOCK_BYTES = 64 << 10 };

static void close_part(LogWriter *writer) {
    if (writer->part >= 0)
        close(writer->part);
    writer->part = -1;
}

static bool open_part(LogWriter *writer, int64_t part, Error *error) {
    Path path;
    close_part(writer);
    if (!log_part_path(writer->log.text, part, &path, error))
        return false;
    writer->part = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (writer->part >= 0 && (writer->part_bytes = lseek(writer->part, 0, SEEK_END)) >= 0)
        return true;
    error_set_errno(error, ERROR_IO, "cannot open %s", path.text);
    close_part(writer);
    return false;
}

static bool remove_part(const LogWriter *writer, int64_t part, Error *error) {
    Path path;
    return log_part_path(writer->log.text, part, &path, error) &&
           (unlink(path.text) == 0 || errno == ENOENT || fail_errno(error, ERROR_IO, "cannot remove %s", path.text));
}

// The folder says where the log stands, since an attempt that is being ended may still write to it too.
static bool find_room(LogWriter *writer, Error *error) {
    int64_t part;
    if (!log_newest_part(writer->log.text, &part, error) || !open_part(writer, part, error))
        return false;
    if (writer->part_bytes < LOG_PART_BYTES)
        return true;
    int64_t oldest = part + 1 - LOG_LATER_PARTS;
    return (oldest < 1 || remove_part(writer, oldest, error)) && open_part(writer, part + 1, error);
}

// Returns how many bytes were not written.
static int64_t append(LogWriter *writer, const char *text, int64_t size) {
    while (size > 0) {
        bool has_room = writer->part >= 0 && writer->part_bytes < LOG_PART_BYTES;
        if (!has_room && !find_room(writer, &(Error){0}))
            break;
        ssize_t written = write(writer->part, text, (size_t)min_i64(size, LOG_PART_BYTES - writer->part_bytes));
        if (written <= 0)
            break;
        writer->part_bytes = lseek(writer->part, 0, SEEK_CUR);
        text += written;
        size -= written;
    }
    return size;
}

static bool tell_of_loss(LogWriter *writer) {
    if (!writer->lost_bytes)
        return true;
    char note[128];
    int length = snprintf(note, sizeof note, "\n[lockstep: %lld bytes are left out here, as the disk refused them]\n",
                          (long long)writer->lost_bytes);
    if (append(writer, note, length) == 0)
        writer->lost_bytes = 0;
    return !writer->lost_bytes;
}

static bool open_pipe(LogWriter *writer, int *output, Error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, ERROR_IO, "cannot create a pipe for %s", writer->log.text);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    writer->pipe = ends[0];
    *output = ends[1];
    return true;
}

LogWriter *log_writer_open(const char *log, int *output, Error *error) {
    LogWriter *writer = malloc(sizeof *writer);
    if (!writer) {
        fail_memory(error);
        return NULL;
    }
    *writer = (LogWriter){.part = -1};
    bool created = path_format(&writer->log, error, "%s", log) && open_part(writer, 0, error);
    close_part(writer);
    if (created && open_pipe(writer, output, error))
        return writer;
    free(writer);
    return NULL;
}

static int64_t copy_block(LogWriter *writer) {
    char block[BLOCK_BYTES];
    ssize_t size = read(writer->pipe, block, sizeof block);
    if (size == 0) {
        close(writer->pipe);
        writer->pipe = -1;
    }
    if (size <= 0)
        return 0;
    int64_t refused = tell_of_loss(writer) ? append(writer, block, size) : size;
    writer->lost_bytes += refused;
    return size;
}

int64_t log_writer_copy(LogWriter *writer) {
    if (writer->pipe < 0)
        return 0;
    // No more than a pipeful, so that a process which never stops printing cannot keep the caller here.
    int64_t copied = 0, last;
    do
        copied += last = copy_block(writer);
    while (last == BLOCK_BYTES && copied < fcntl(writer->pipe, F_GETPIPE_SZ));
    return copied;
}

void log_writer_close(LogWriter *writer) {
    if (!writer)
        return;
    log_writer_copy(writer);
    tell_of_loss(writer);
    close_part(writer);
    if (writer->pipe >= 0)
        close(writer->pipe);
    free(writer);
}
