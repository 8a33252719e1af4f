// Threads for requests that wait on the disk, which would hold up every other connection of an HTTP thread.
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "runtime/common/base/error.h"

typedef struct Executor Executor;

typedef struct ExecutorTask {
    struct MHD_Connection *connection;
    void (*run)(void *context);
    void *context;
    STAILQ_ENTRY(ExecutorTask) link;
} ExecutorTask;

enum { EXECUTOR_MAX_THREADS = 8 };

Executor *executor_start(size_t threads, Error *error);
// From an access handler: suspends the task's connection until the task has run. False once stopping.
bool executor_submit(Executor *executor, ExecutorTask *task);
// Finishes the tasks that were accepted. The caller frees the executor when nothing can submit any more.
void executor_stop(Executor *executor);
