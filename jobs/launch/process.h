// Child processes that start clean and cannot outlive the server.
#pragma once

#include <sys/types.h>

#include "runtime/common/base/error.h"

// Agents and launchers have descendants to end first, which SIGKILL would leave running.
typedef enum { PROCESS_PLAIN, PROCESS_AGENT, PROCESS_MPIRUN, PROCESS_SRUN } ProcessKind;

typedef struct {
    ProcessKind kind;
    pid_t pid;               // also its process group; 0 once it has been reaped
    int signal, exit_status; // how it ended; 0 and -1 where they do not apply
} Process;

enum { PROCESS_DESCRIPTORS = 5 };

typedef struct {
    const char *const *arguments;         // the program's path first, NULL last
    int descriptors[PROCESS_DESCRIPTORS]; // become the child's 0, 1, ...; for -1 it gets /dev/null or none
    ProcessKind kind;
} ProcessSetup;

// The child has its own process group, default signal handling, no other descriptors, and none of the server's tokens.
// When the calling *thread* ends, the kernel does as `process_dismiss` would.
bool process_start(Process *process, const ProcessSetup *setup, Error *error);
// Kills a plain process with its group, terminates a launcher, and wakes an agent, which leaves when its channel
// closes.
void process_dismiss(const Process *process);
// Sends SIGKILL to its whole group, except for srun, which has a helper there that then gives its nodes back.
void process_kill(const Process *process);
// Whether it has ended, in which case the rest of its group is killed. Never waits.
bool process_reap(Process *process);
// "was killed by SIGSEGV (Segmentation fault)" or "exited with status 3", as the message of an ERROR_WORKER_DIED.
void process_describe_end(const Process *process, Error *error);
