#include "runtime/common/logs/view.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"

// A writer would have to fill every later part between a look at the folder and an open, this often in a row.
enum { MAX_LOOKS = 16 };

// The file is -1 if there is no such part.
static bool open_piece(const char *log, int64_t part, LogPiece *piece, Error *error) {
    Path path;
    *piece = (LogPiece){.file = -1};
    if (!log_part_path(log, part, &path, error))
        return false;
    int file = open(path.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return errno == ENOENT || fail_errno(error, ERROR_IO, "cannot open %s", path.text);
    struct stat status;
    if (fstat(file, &status) != 0) {
        error_set_errno(error, ERROR_IO, "cannot measure %s", path.text);
        close(file);
        return false;
    }
    *piece = (LogPiece){file, part ? min_i64(status.st_size, LOG_PART_BYTES) : status.st_size};
    return true;
}

// Pieces go in behind the first, so they are added from the last backwards.
static void insert_piece(LogView *view, LogPiece piece) {
    memmove(view->pieces + 2, view->pieces + 1, (size_t)(view->piece_count++ - 1) * sizeof piece);
    view->pieces[1] = piece;
    view->size += piece.size;
    view->files += piece.file >= 0;
}

static void insert_note(LogView *view, int64_t missing_bytes) {
    int length = snprintf(view->note, sizeof view->note,
                          "\n[lockstep: %lld bytes are left out here, as a log keeps only its first %d MiB and its last"
                          " %d to %d MiB]\n",
                          (long long)missing_bytes, LOG_PART_BYTES >> 20,
                          (LOG_LATER_PARTS - 1) * (LOG_PART_BYTES >> 20), LOG_LATER_PARTS * (LOG_PART_BYTES >> 20));
    insert_piece(view, (LogPiece){-1, length});
    view->shift = missing_bytes - length;
}

// From the newest backwards, for as long as they join up: the writer removes them from the other end.
static bool add_later_parts(LogView *view, const char *log, int64_t newest, Error *error) {
    int64_t part = newest;
    for (LogPiece piece; part > max_i64(0, newest - LOG_LATER_PARTS); part--) {
        if (!open_piece(log, part, &piece, error))
            return false;
        if (piece.file < 0)
            break;
        if (part < newest && piece.size < LOG_PART_BYTES) {
            close(piece.file);
            break;
        }
        insert_piece(view, piece);
    }
    if (0 < part && part < newest)
        insert_note(view, part * LOG_PART_BYTES);
    return true;
}

bool log_view_open(LogView *view, const char *log, Error *error) {
    *view = (LogView){0};
    for (int looks = 0; looks < MAX_LOOKS; looks++) {
        // In this order, a first part that has successors is measured when it no longer grows.
        int64_t newest;
        if (!log_newest_part(log, &newest, error) || !open_piece(log, 0, view->pieces, error))
            return false;
        view->piece_count = 1;
        view->size = view->pieces->size;
        view->files = view->pieces->file >= 0;
        if (!add_later_parts(view, log, newest, error))
            return false;
        if (!newest || view->piece_count > 1)
            return true;
        log_view_close(view);
    }
    return fail(error, ERROR_IO, "cannot open the newest part of %s", log);
}

void log_view_close(LogView *view) {
    for (int i = 0; i < view->piece_count; i++)
        if (view->pieces[i].file >= 0)
            close(view->pieces[i].file);
    *view = (LogView){0};
}

bool log_view_read(const LogView *view, int64_t position, char *out, int64_t size, Error *error) {
    for (const LogPiece *piece = view->pieces; size > 0;) {
        if (position >= piece->size) {
            position -= piece++->size;
            continue;
        }
        ssize_t taken = min_i64(size, piece->size - position);
        if (piece->file < 0)
            memcpy(out, view->note + position, (size_t)taken);
        else if ((taken = pread(piece->file, out, (size_t)taken, position)) <= 0)
            return taken ? fail_errno(error, ERROR_IO, "cannot read the log")
                         : fail(error, ERROR_IO, "the log was cut short while it was read");
        position += taken;
        out += taken;
        size -= taken;
    }
    return true;
}

int64_t log_view_offset(const LogView *view, int64_t position) {
    return position <= view->pieces->size ? position : position + view->shift;
}

int64_t log_view_position(const LogView *view, int64_t offset) {
    int64_t first = view->pieces->size;
    return offset <= first ? offset : min_i64(max_i64(first, offset - view->shift), view->size);
}
