#include "server/http/executor.h"

#include <pthread.h>
#include <stdlib.h>

struct Executor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, ExecutorTask) tasks;
    bool stopping;
    size_t thread_count;
    pthread_t threads[EXECUTOR_MAX_THREADS];
};

static ExecutorTask *take_task(Executor *executor) {
    pthread_mutex_lock(&executor->lock);
    while (STAILQ_EMPTY(&executor->tasks) && !executor->stopping)
        pthread_cond_wait(&executor->changed, &executor->lock);
    ExecutorTask *task = STAILQ_FIRST(&executor->tasks);
    if (task)
        STAILQ_REMOVE_HEAD(&executor->tasks, link);
    pthread_mutex_unlock(&executor->lock);
    return task;
}

static void *run_tasks(void *executor) {
    for (ExecutorTask *task; (task = take_task(executor));) {
        task->run(task->context);
        MHD_resume_connection(task->connection);
    }
    return NULL;
}

Executor *executor_start(size_t threads, Error *error) {
    Executor *executor = malloc(sizeof *executor);
    if (executor) {
        *executor = (Executor){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
        STAILQ_INIT(&executor->tasks);
        while (executor->thread_count < threads &&
               pthread_create(&executor->threads[executor->thread_count], NULL, run_tasks, executor) == 0)
            executor->thread_count++;
        if (executor->thread_count > 0)
            return executor;
    }
    free(executor);
    error_set(error, ERROR_OUT_OF_MEMORY, "cannot start the request threads");
    return NULL;
}

bool executor_submit(Executor *executor, ExecutorTask *task) {
    pthread_mutex_lock(&executor->lock);
    bool accepted = !executor->stopping;
    if (accepted) {
        MHD_suspend_connection(task->connection);
        STAILQ_INSERT_TAIL(&executor->tasks, task, link);
        pthread_cond_signal(&executor->changed);
    }
    pthread_mutex_unlock(&executor->lock);
    return accepted;
}

void executor_stop(Executor *executor) {
    pthread_mutex_lock(&executor->lock);
    executor->stopping = true;
    pthread_cond_broadcast(&executor->changed);
    pthread_mutex_unlock(&executor->lock);
    for (size_t i = 0; i < executor->thread_count; i++)
        pthread_join(executor->threads[i], NULL);
}
