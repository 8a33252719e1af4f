// A library for LD_PRELOAD that fails calls on files, in the server, in SQLite and in every child. All of them map the
// file that FAILING_CALLS names, through which a test says which calls fail (tests/support/faults.py).
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { READS = 1, WRITES = 2, REMOVES = 4 };
enum { KILL = 0, HOLD = -1 }; // in the place of an errno

typedef struct {
    _Atomic int kinds; // of the calls that count; 0 while none does
    _Atomic int calls; // counted so far
    int first, last;   // those that fail, from 1
    int error;         // how they fail. One that is held goes on once no call counts
    char program[44];  // only those whose program's name matches this pattern count
    char below[1024];  // and whose file's path starts with this
    char struck[1024]; // the last one that failed, in words
} Orders;

static Orders *orders;

__attribute__((constructor)) static void map_orders(void) {
    const char *path = getenv("FAILING_CALLS");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    void *mapping = mmap(NULL, sizeof *orders, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    orders = mapping == MAP_FAILED ? NULL : mapping;
    close(file);
}

// The file is `name` in the folder `descriptor`, or without a name the descriptor's own.
static bool fails(const char *call, int kind, int descriptor, const char *name) {
    if (!orders || !(orders->kinds & kind) || fnmatch(orders->program, program_invocation_short_name, 0) != 0)
        return false;
    int before = errno;
    char link[32] = "/proc/self/cwd", folder[PATH_MAX] = "", path[2 * PATH_MAX];
    if (descriptor != AT_FDCWD)
        snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (!name || name[0] != '/')
        syscall(SYS_readlinkat, AT_FDCWD, link, folder, sizeof folder - 1);
    snprintf(path, sizeof path, "%s%s%s", folder, name && folder[0] ? "/" : "", name ? name : "");
    errno = before;
    int number = strncmp(path, orders->below, strlen(orders->below)) == 0 ? ++orders->calls : 0;
    if (number < orders->first || number > orders->last)
        return false;
    snprintf(orders->struck, sizeof orders->struck, "%.40s: %.20s %.900s", program_invocation_short_name, call, path);
    int error = orders->error;
    if (error == KILL)
        raise(SIGKILL);
    while (error == HOLD && orders->kinds)
        usleep(1000);
    errno = error == HOLD ? before : error;
    return error != HOLD;
}

// Every call here has at most six arguments, all passed in integer registers, so one prototype serves them all.
typedef long Call(long a, long b, long c, long d, long e, long f);

// NOLINTBEGIN(performance-no-int-to-ptr)
#define WRAP(name, kind, failure, ...)                                                                                 \
    Call failing_##name __asm__(#name);                                                                                \
    long failing_##name(long a, long b, long c, long d, long e, long f) {                                              \
        static Call *_Atomic real;                                                                                     \
        if (!real)                                                                                                     \
            real = (Call *)dlsym(RTLD_NEXT, #name);                                                                    \
        return fails(#name, kind, __VA_ARGS__) ? (failure) : real(a, b, c, d, e, f);                                   \
    }
#define WRAP_BOTH(name, ...) WRAP(name, __VA_ARGS__) WRAP(name##64, __VA_ARGS__)
#define BY_PATH AT_FDCWD, (const char *)a
#define IN_FOLDER (int)a, (const char *)b
#define BY_DESCRIPTOR (int)a, NULL
#define BY_FLAGS(flags) ((flags)&O_CREAT ? WRITES : READS)

// clang-format off
WRAP_BOTH(open, BY_FLAGS(b), -1, BY_PATH)
WRAP_BOTH(openat, BY_FLAGS(c), -1, IN_FOLDER)
WRAP_BOTH(fopen, READS, 0, BY_PATH)
WRAP(opendir, READS, 0, BY_PATH)
WRAP_BOTH(readdir, READS, 0, dirfd((DIR *)a), NULL)
WRAP_BOTH(scandirat, READS, -1, IN_FOLDER)
WRAP(read, READS, -1, BY_DESCRIPTOR)
WRAP_BOTH(pread, READS, -1, BY_DESCRIPTOR)
WRAP_BOTH(mmap, READS, -1, (int)e, NULL)
WRAP_BOTH(stat, READS, -1, BY_PATH)
WRAP_BOTH(lstat, READS, -1, BY_PATH)
WRAP_BOTH(fstat, READS, -1, BY_DESCRIPTOR)
WRAP_BOTH(fstatat, READS, -1, IN_FOLDER)
WRAP(access, READS, -1, BY_PATH)
WRAP(faccessat, READS, -1, IN_FOLDER)
WRAP(readlink, READS, -1, BY_PATH)
WRAP(realpath, READS, 0, BY_PATH)
WRAP(write, WRITES, -1, BY_DESCRIPTOR)
WRAP_BOTH(pwrite, WRITES, -1, BY_DESCRIPTOR)
WRAP_BOTH(ftruncate, WRITES, -1, BY_DESCRIPTOR)
WRAP(fsync, WRITES, -1, BY_DESCRIPTOR)
WRAP(fdatasync, WRITES, -1, BY_DESCRIPTOR)
WRAP(mkdir, WRITES, -1, BY_PATH)
WRAP(link, WRITES, -1, AT_FDCWD, (const char *)b)
WRAP(rename, WRITES, -1, BY_PATH)
WRAP(unlink, REMOVES, -1, BY_PATH)
WRAP(remove, REMOVES, -1, BY_PATH)
WRAP_BOTH(nftw, REMOVES, -1, BY_PATH)
// NOLINTEND(performance-no-int-to-ptr)
