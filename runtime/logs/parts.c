#include "runtime/logs/parts.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"

bool log_part_path(const char *log, int64_t part, Path *path, Error *error) {
    return part ? path_format(path, error, "%s.%lld", log, (long long)part) : path_format(path, error, "%s", log);
}

// 0 for a file that is no later part of the log with that name.
static int64_t part_of(const char *file, const char *name) {
    size_t length = strlen(name);
    if (strncmp(file, name, length) != 0 || file[length] != '.')
        return 0;
    char *rest;
    int64_t part = strtoll(file + length + 1, &rest, 10);
    return *rest || part > INT32_MAX ? 0 : part;
}

bool log_newest_part(const char *log, int64_t *part, Error *error) {
    const char *name = basename(log);
    Path path;
    if (!path_format(&path, error, "%.*s.", (int)(name - log), log))
        return false;
    *part = 0;
    DIR *folder = opendir(path.text);
    if (!folder)
        return errno == ENOENT || fail_errno(error, ERROR_IO, "cannot list the parts of %s", log);
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));)
        *part = max_i64(*part, part_of(entry->d_name, name));
    bool listed = errno == 0 || fail_errno(error, ERROR_IO, "cannot list the parts of %s", log);
    closedir(folder);
    return listed;
}
