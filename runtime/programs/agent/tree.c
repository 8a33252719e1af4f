#include "runtime/programs/agent/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/common/base/clock.h"
#include "runtime/common/protocol/channel.h"

static const double TERM_SECONDS = 1, TRACE_SECONDS = 1.5;
enum { REST_MS = 20, MAX_TRACED = 8, MAX_STACK_BYTES = 8192, EXIT_CANNOT_RUN = 127 };
// sitecustomize.py handles it. Other programs ignore it, unless they ask not to.
enum { TRACE_SIGNAL = SIGURG };

typedef struct {
    pid_t pid, parent;
    char state;
    unsigned long caught_signals; // bit n-1 is signal n
} Relative;

int tree_adopt(Error *error) {
    static const int BLOCKED[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGPIPE, SIGUSR1, SIGUSR2, SIGXFSZ};
    sigset_t blocked, watched;
    sigemptyset(&blocked);
    for (size_t i = 0; i < COUNT_OF(BLOCKED); i++)
        sigaddset(&blocked, BLOCKED[i]);
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    int exits = prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 ? signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK) : -1;
    if (exits < 0)
        error_set_errno(error, ERROR_INTERNAL, "cannot watch over child processes");
    return exits;
}

static _Noreturn void become_child(const char *const *arguments, int output, int channel, int failure, pid_t parent) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    failure = fcntl(failure, F_DUPFD_CLOEXEC, CHANNEL_DESCRIPTOR + 1);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0 &&
        (channel < 0 || (dup2(channel, CHANNEL_DESCRIPTOR) >= 0 && fcntl(CHANNEL_DESCRIPTOR, F_SETFD, 0) == 0)))
        execvp(arguments[0], (char *const *)arguments);
    int cause = errno;
    _exit(write(failure, &cause, sizeof cause) < 0 ? EXIT_FAILURE : EXIT_CANNOT_RUN);
}

pid_t tree_start(const char *const *arguments, int output, int channel, Error *error) {
    int failure[2]; // closed unwritten by a successful exec
    if (pipe2(failure, O_CLOEXEC) != 0) {
        error_set_errno(error, ERROR_INTERNAL, "cannot start %s", arguments[0]);
        return 0;
    }
    pid_t parent = getpid(), child = fork();
    if (child == 0)
        become_child(arguments, output, channel, failure[1], parent);
    int cause = errno;
    close(failure[1]);
    bool failed = child < 0 || read(failure[0], &cause, sizeof cause) > 0;
    close(failure[0]);
    if (!failed)
        return child;
    errno = cause;
    error_set_errno(error, ERROR_INTERNAL, "cannot run %s", arguments[0]);
    return 0;
}

static bool read_relative(const char *name, Relative *relative) {
    enum { STATE = 3, PARENT = 4, CAUGHT_SIGNALS = 34 }; // fields of /proc/PID/stat
    char path[64], text[1024] = "";
    *relative = (Relative){.pid = (pid_t)strtol(name, NULL, 10)};
    snprintf(path, sizeof path, "/proc/%d/stat", relative->pid);
    int file = relative->pid > 0 ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    const char *space = read(file, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(file);
    for (int field = STATE; space && field <= CAUGHT_SIGNALS && (space = strchr(space + 1, ' ')); field++)
        if (field == STATE)
            relative->state = space[1];
        else if (field == PARENT)
            relative->parent = (pid_t)strtol(space, NULL, 10);
        else if (field == CAUGHT_SIGNALS)
            relative->caught_signals = strtoul(space, NULL, 10);
    return relative->state;
}

// Fills `list` with Relatives, parents before their children, and returns their number.
static size_t list_descendants(Buffer *list) {
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    Relative relative;
    for (const struct dirent *entry; (entry = readdir(processes));)
        if (read_relative(entry->d_name, &relative))
            buffer_append(list, &relative, sizeof relative);
    closedir(processes);
    Relative *all = (Relative *)list->data;
    size_t count = list->length / sizeof *all, found = 0;
    for (size_t visited = 0; visited <= found; visited++) {
        pid_t parent = visited ? all[visited - 1].pid : getpid();
        for (size_t i = found; i < count; i++)
            if (all[i].parent == parent) {
                relative = all[i];
                all[i] = all[found];
                all[found++] = relative;
            }
    }
    return found;
}

static void signal_descendants(int number) {
    Buffer list = {0};
    size_t count = list_descendants(&list);
    for (size_t i = 0; i < count; i++)
        kill(((const Relative *)list.data)[i].pid, number);
    buffer_free(&list);
}

// A subreaper without children has no descendants.
static bool any_left(void) {
    pid_t reaped;
    while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return reaped == 0;
}

void tree_end(void) {
    if (!any_left())
        return;
    signal_descendants(SIGTERM);
    signal_descendants(SIGCONT);
    for (double patience = clock_monotonic() + TERM_SECONDS; any_left(); poll(NULL, 0, REST_MS))
        if (clock_monotonic() >= patience)
            signal_descendants(SIGKILL);
}

static bool is_stopped(const Relative *relative) {
    return relative->state == 'T' || relative->state == 't';
}

bool tree_is_stopped(void) {
    Buffer list = {0};
    bool stopped = false;
    for (size_t i = list_descendants(&list); i-- > 0;)
        stopped |= is_stopped((const Relative *)list.data + i);
    buffer_free(&list);
    return stopped;
}

// A dump comes in many small writes, and is taken as whole once it has stopped growing.
static void trace_process(pid_t pid, int dumps, double deadline, Buffer *out) {
    off_t start = lseek(dumps, 0, SEEK_END), end = start, before;
    kill(pid, TRACE_SIGNAL);
    do {
        before = end;
        poll(NULL, 0, 2 * REST_MS);
        end = lseek(dumps, 0, SEEK_END);
    } while ((end == start || end != before) && clock_monotonic() < deadline);
    char stack[MAX_STACK_BYTES];
    ssize_t size = pread(dumps, stack, sizeof stack, start);
    if (size > 0)
        buffer_printf(out, "Process %d: %.*s", pid, (int)size, stack);
}

void tree_trace(int dumps, Buffer *out) {
    Buffer list = {0};
    size_t count = list_descendants(&list), traced = 0;
    double deadline = clock_monotonic() + TRACE_SECONDS;
    for (size_t i = 0; i < count && traced < MAX_TRACED && clock_monotonic() < deadline; i++) {
        const Relative *relative = (const Relative *)list.data + i;
        if (!(relative->caught_signals >> (TRACE_SIGNAL - 1) & 1) || is_stopped(relative))
            continue;
        trace_process(relative->pid, dumps, deadline, out);
        traced++;
    }
    buffer_free(&list);
}
