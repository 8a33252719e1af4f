#include "jobs/common/threads.h"

#include <errno.h>
#include <signal.h>

#include "runtime/common/base/clock.h"

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument, Error *error) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); // signals are for the caller's threads
    int result = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result != 0) {
        errno = result;
        return fail_errno(error, ERROR_INTERNAL, "cannot start the %s's thread", name);
    }
    pthread_setname_np(*thread, name);
    return true;
}

void condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    double end = clock_monotonic() + seconds;
    struct timespec deadline = {.tv_sec = (time_t)end, .tv_nsec = (long)((end - (double)(time_t)end) * 1e9)};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}
