// Of the calls that name a path within $FAULT_FOLDER, fails one with EIO: the Nth, where the file $FAULT_FILE holds N.
// Removes that file as it does so.
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"

static atomic_long calls_left;

__attribute__((constructor)) static void read_request(void) {
    char text[32] = "0";
    FILE *file = fopen(getenv("FAULT_FILE"), "r");
    if (file && fgets(text, sizeof text, file))
        calls_left = strtol(text, NULL, 10);
    if (file)
        fclose(file);
}

static bool strikes(const char *path) {
    if (!path_is_within(path, getenv("FAULT_FOLDER")) || --calls_left != 0)
        return false;
    unlink(getenv("FAULT_FILE"));
    errno = EIO;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__typeof__(open) __real_open, __wrap_open;
__typeof__(stat) __real_stat, __wrap_stat;
__typeof__(realpath) __real_realpath, __wrap_realpath;

int __wrap_open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return strikes(path) ? -1 : __real_open(path, flags, mode);
}

int __wrap_stat(const char *path, struct stat *status) {
    return strikes(path) ? -1 : __real_stat(path, status);
}

char *__wrap_realpath(const char *path, char *resolved) {
    return strikes(path) ? NULL : __real_realpath(path, resolved);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
