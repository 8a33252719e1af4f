// The threads of jobs/, which take no signals and wait by the monotonic clock.
#pragma once

#include <pthread.h>

#include "runtime/common/base/error.h"

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument, Error *error);
// Waits on a condition for at most that long.
void condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds);
