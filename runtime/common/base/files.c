#include "runtime/common/base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/common/base/pulse.h"

enum { SYNCED_PIECE_BYTES = 32 << 20 };

bool path_format(Path *path, Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof path->text)
        return fail(error, ERROR_IO, "a path is longer than %d bytes: %.200s...", PATH_MAX - 1, path->text);
    return true;
}

bool path_inspect(const char *path, PathKind *kind, Error *error) {
    struct stat status;
    *kind = PATH_ABSENT;
    if (stat(path, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG ||
               fail_errno(error, ERROR_IO, "cannot look at %s", path);
    *kind = S_ISREG(status.st_mode) ? PATH_FILE : S_ISDIR(status.st_mode) ? PATH_FOLDER : PATH_OTHER;
    return true;
}

bool file_exists(const char *path, bool *exists, Error *error) {
    PathKind kind;
    bool inspected = path_inspect(path, &kind, error);
    *exists = kind == PATH_FILE;
    return inspected;
}

bool path_is_within(const char *path, const char *folder) {
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

bool path_of_program(const char *name, Path *path, Error *error) {
    Path self = {0};
    if (readlink("/proc/self/exe", self.text, sizeof self.text - 1) < 0)
        return fail_errno(error, ERROR_IO, "cannot find the running program");
    const char *folder = dirname(self.text);
    static const char *const PLACES[] = {"", "/../libexec/lockstep"};
    for (size_t i = 0; i < COUNT_OF(PLACES); i++)
        if (path_format(path, error, "%s%s/%s", folder, PLACES[i], name) && access(path->text, X_OK) == 0)
            return true;
    return fail(error, ERROR_NOT_FOUND, "%s is neither in %s nor in %s%s", name, folder, folder, PLACES[1]);
}

static bool map_descriptor(int descriptor, const char *path, ErrorCode code, MappedFile *file, Error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return fail_errno(error, code, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return fail(error, code, "%s is not a regular file", path);
    size_t size = (size_t)status.st_size;
    const char *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (data == MAP_FAILED)
        return fail_errno(error, code, "cannot map %s", path);
    *file = (MappedFile){data, size};
    return true;
}

bool file_map(const char *path, ErrorCode code, MappedFile *file, Error *error) {
    *file = (MappedFile){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail_errno(error, code, "cannot open %s", path);
    bool mapped = map_descriptor(descriptor, path, code, file, error);
    close(descriptor);
    return mapped;
}

void file_unmap(MappedFile *file) {
    if (file->size)
        munmap((void *)file->data, file->size);
    *file = (MappedFile){0};
}

bool file_write(int descriptor, const void *bytes, size_t size, const char *path, Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return fail_errno(error, ERROR_IO, "cannot write %s", path);
    }
    return true;
}

bool file_finish(int descriptor, const char *path, Error *error) {
    bool synced = fsync(descriptor) == 0 || fail_errno(error, ERROR_IO, "cannot sync %s", path);
    if (close(descriptor) != 0 && synced)
        return fail_errno(error, ERROR_IO, "cannot close %s", path);
    return synced;
}

// Syncs between pieces, so that neither a large file nor its last sync looks like a stall.
static bool write_pieces(int descriptor, const char *bytes, size_t size, const char *path, Error *error) {
    for (; size > SYNCED_PIECE_BYTES; bytes += SYNCED_PIECE_BYTES, size -= SYNCED_PIECE_BYTES) {
        if (!file_write(descriptor, bytes, SYNCED_PIECE_BYTES, path, error))
            return false;
        if (fdatasync(descriptor) != 0)
            return fail_errno(error, ERROR_IO, "cannot sync %s", path);
        pulse_advance();
    }
    return file_write(descriptor, bytes, size, path, error);
}

bool file_replace(const char *path, const void *bytes, size_t size, Error *error) {
    Path temporary;
    if (!path_format(&temporary, error, "%s.%d.tmp", path, (int)gettid()))
        return false;
    int descriptor = open(temporary.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return fail_errno(error, ERROR_IO, "cannot create %s", path);
    if (!write_pieces(descriptor, bytes, size, path, error))
        close(descriptor);
    else if (file_finish(descriptor, path, error) && file_publish(temporary.text, path, error))
        return true;
    unlink(temporary.text);
    return false;
}

bool file_copy(const char *from, const char *to, Error *error) {
    MappedFile file;
    if (!file_map(from, ERROR_IO, &file, error))
        return false;
    bool copied = file_replace(to, file.data, file.size, error);
    file_unmap(&file);
    return copied;
}

bool file_publish(const char *from, const char *to, Error *error) {
    Path parent;
    if (!path_format(&parent, error, "%s", to))
        return false;
    if (rename(from, to) != 0)
        return fail_errno(error, ERROR_IO, "cannot rename %s to %s", from, to);
    return folder_sync(dirname(parent.text), error);
}

static bool create_with_mode(const char *path, mode_t mode, Error *error) {
    PathKind kind;
    Path copy;
    if (!path_inspect(path, &kind, error) || !path_format(&copy, error, "%s", path))
        return false;
    if (kind == PATH_FOLDER)
        return true;
    const char *parent = dirname(copy.text);
    if (strcmp(parent, path) != 0 && !folder_create(parent, error))
        return false;
    if (mkdir(path, mode) == 0)
        return true;
    // Another process may have been quicker.
    error_set_errno(error, ERROR_IO, "cannot create the folder %s", path);
    return errno == EEXIST && path_inspect(path, &kind, error) && kind == PATH_FOLDER;
}

bool folder_create(const char *path, Error *error) {
    return create_with_mode(path, 0777, error);
}

bool folder_create_private(const char *path, Error *error) {
    return create_with_mode(path, 0700, error);
}

bool folder_sync(const char *path, Error *error) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return fail_errno(error, ERROR_IO, "cannot open the folder %s", path);
    return file_finish(descriptor, path, error);
}

bool folder_visit(const char *path, EntryVisitor *visit, void *context, Error *error) {
    DIR *listing = opendir(path);
    if (!listing)
        return fail_errno(error, ERROR_IO, "cannot list %s", path);
    bool visited = true;
    for (const struct dirent *entry; visited && (errno = 0, entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            visited = visit(context, path, entry->d_name, error);
    visited = visited && (errno == 0 || fail_errno(error, ERROR_IO, "cannot list %s", path));
    closedir(listing);
    return visited;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path) == 0 || errno == ENOENT ? 0 : -1;
}

bool folder_remove(const char *path, Error *error) {
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT)
        return fail_errno(error, ERROR_IO, "cannot remove %s", path);
    return true;
}
