// Keeps the log of the agent's child. It has a thread, so that the child can print while the agent waits for the
// server.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/common/logs/writer.h"

// Start from {0}.
typedef struct {
    LogWriter *writer;
    int output;            // for the child to print to
    int stop;              // an eventfd
    _Atomic int64_t bytes; // that the child has printed
    pthread_t thread;
} Scribe;

bool scribe_start(Scribe *scribe, const char *log, Error *error);
// Copies what is left in the pipe. Takes one that did not start.
void scribe_stop(Scribe *scribe);
