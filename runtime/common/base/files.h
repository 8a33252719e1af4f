// Paths, whole files and folders. Every error names the path.
#pragma once

#include <limits.h>
#include <stddef.h>

#include "runtime/common/base/error.h"

typedef struct {
    char text[PATH_MAX];
} Path;

bool path_format(Path *path, Error *error, const char *format, ...) PRINTF_LIKE(3);

typedef enum { PATH_ABSENT, PATH_FILE, PATH_FOLDER, PATH_OTHER } PathKind;

// Follows links. A failure to look is an error, never PATH_ABSENT.
bool path_inspect(const char *path, PathKind *kind, Error *error);
// The same, for whether it is a regular file.
bool file_exists(const char *path, bool *exists, Error *error);
// Whether `path` is `folder` or lies below it. Both must be resolved already (realpath).
bool path_is_within(const char *path, const char *folder);
// Finds one of Lockstep's programs: beside the running one, or in ../libexec/lockstep.
bool path_of_program(const char *name, Path *path, Error *error);

typedef struct {
    const char *data;
    size_t size;
} MappedFile;

// Maps a regular file read-only; anything else, such as a pipe that would block, is an error with `code`.
bool file_map(const char *path, ErrorCode code, MappedFile *file, Error *error);
void file_unmap(MappedFile *file);

// Writes all the bytes to an open file. `path` is for the message.
bool file_write(int descriptor, const void *bytes, size_t size, const char *path, Error *error);
// Syncs and closes. The descriptor is closed on failure too.
bool file_finish(int descriptor, const char *path, Error *error);
// Gives `path` the new contents or leaves the old ones, durably and with no temporary file left.
bool file_replace(const char *path, const void *bytes, size_t size, Error *error);
bool file_copy(const char *from, const char *to, Error *error);
// Renames a file or folder, then syncs the folder that holds it.
bool file_publish(const char *from, const char *to, Error *error);

// Creates the folder and any missing parents.
bool folder_create(const char *path, Error *error);
// The same, but if the folder itself is new, only its owner may enter it.
bool folder_create_private(const char *path, Error *error);
bool folder_sync(const char *path, Error *error);
// Calls `visit` with each entry's name until it fails. Entries may be removed meanwhile. A missing folder is an error.
typedef bool EntryVisitor(void *context, const char *folder, const char *name, Error *error);
bool folder_visit(const char *path, EntryVisitor *visit, void *context, Error *error);
// Removes a folder or file with everything below it, following no links. A missing one is no error.
bool folder_remove(const char *path, Error *error);
