#include "jobs/launch/process.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 127 };

static const int PARTING_SIGNALS[] = {
    [PROCESS_PLAIN] = SIGKILL, [PROCESS_AGENT] = SIGCONT, [PROCESS_MPIRUN] = SIGTERM, [PROCESS_SRUN] = SIGTERM};

static bool is_secret(const char *variable) {
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(variable, "="), variable);
    return fnmatch("LOCKSTEP_*TOKEN*", name, 0) == 0;
}

// The strings are the environment's own.
static char **public_environment(void) {
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char **variables = calloc(count + 1, sizeof *variables);
    for (size_t i = 0; variables && i < count; i++)
        if (!is_secret(environ[i]))
            variables[kept++] = environ[i];
    return variables;
}

static bool arrange_descriptors(const int wanted[PROCESS_DESCRIPTORS], long limit) {
    // By way of higher numbers, since a source may be another's destination.
    int moved[PROCESS_DESCRIPTORS];
    for (int i = 0; i < PROCESS_DESCRIPTORS; i++) {
        int source = wanted[i] < 0 && i <= STDERR_FILENO ? open("/dev/null", O_RDWR | O_CLOEXEC) : wanted[i];
        moved[i] = source < 0 ? -1 : fcntl(source, F_DUPFD, PROCESS_DESCRIPTORS);
        if (source >= 0 && moved[i] < 0)
            return false;
    }
    for (int i = 0; i < PROCESS_DESCRIPTORS; i++)
        if (moved[i] < 0)
            close(i);
        else if (dup2(moved[i], i) < 0)
            return false;
    if (close_range(PROCESS_DESCRIPTORS, ~0U, 0) != 0)
        for (int descriptor = PROCESS_DESCRIPTORS; descriptor < limit; descriptor++)
            close(descriptor);
    return true;
}

// Runs between fork and exec in a threaded program, so it makes only async-signal-safe calls. posix_spawn has no way
// to ask for the parent-death signal, which is the one thing that ends a stopped child of a killed server.
static _Noreturn void become_child(const ProcessSetup *setup, char **environment, pid_t parent, long descriptor_limit) {
    if (setpgid(0, 0) != 0 || prctl(PR_SET_PDEATHSIG, PARTING_SIGNALS[setup->kind]) != 0 || getppid() != parent)
        _exit(EXIT_CANNOT_RUN);
    for (int number = 1; number < NSIG; number++) {
        signal(number, SIG_IGN); // drops a Ctrl+C that came while this was still in the server's group
        signal(number, SIG_DFL);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (arrange_descriptors(setup->descriptors, descriptor_limit))
        execve(setup->arguments[0], (char *const *)setup->arguments, environment);
    const char *parts[] = {"cannot run ", setup->arguments[0], ": ", strerrordesc_np(errno), "\n"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _exit(EXIT_CANNOT_RUN);
}

bool process_start(Process *process, const ProcessSetup *setup, Error *error) {
    *process = (Process){.kind = setup->kind, .exit_status = -1};
    char **environment = public_environment();
    if (!environment)
        return fail_memory(error);
    long descriptor_limit = sysconf(_SC_OPEN_MAX);
    pid_t parent = getpid();
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); // the server's handlers must not run in the child
    pid_t pid = fork();
    if (pid == 0)
        become_child(setup, environment, parent, descriptor_limit);
    if (pid < 0) {
        error_set_errno(error, ERROR_INTERNAL, "cannot start %s", setup->arguments[0]);
    } else {
        setpgid(pid, pid); // here too, so that the group exists whichever runs first
        process->pid = pid;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(environment);
    return pid > 0;
}

void process_dismiss(const Process *process) {
    if (process->kind == PROCESS_PLAIN)
        process_kill(process);
    else if (process->pid > 0)
        kill(process->pid, PARTING_SIGNALS[process->kind]);
}

void process_kill(const Process *process) {
    if (process->pid <= 0)
        return;
    if (process->kind != PROCESS_SRUN)
        kill(-process->pid, SIGKILL);
    kill(process->pid, SIGKILL); // it may have left its group
}

bool process_reap(Process *process) {
    if (process->pid <= 0)
        return true;
    // Left a zombie at first, which keeps its id from being reused while its group is killed.
    siginfo_t end = {0};
    if (waitid(P_PID, (id_t)process->pid, &end, WEXITED | WNOHANG | WNOWAIT) == 0) {
        if (!end.si_pid)
            return false;
        process_kill(process);
        waitpid(process->pid, NULL, WNOHANG);
        *(end.si_code == CLD_EXITED ? &process->exit_status : &process->signal) = end.si_status;
    }
    process->pid = 0;
    return true;
}

void process_describe_end(const Process *process, Error *error) {
    const char *name = process->signal ? sigabbrev_np(process->signal) : NULL;
    if (process->signal == SIGKILL)
        error_set(error, ERROR_WORKER_DIED, "was killed by SIGKILL (sent by a person, or by the kernel for memory)");
    else if (name)
        error_set(error, ERROR_WORKER_DIED, "was killed by SIG%s (%s)", name, sigdescr_np(process->signal));
    else if (process->signal)
        error_set(error, ERROR_WORKER_DIED, "was killed by signal %d", process->signal);
    else
        error_set(error, ERROR_WORKER_DIED, "exited with status %d before it had finished", process->exit_status);
}
