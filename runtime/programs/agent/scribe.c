#include "runtime/programs/agent/scribe.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

// The pipe's end cannot be waited for: a program may have handed it to a process that is no descendant.
static void *copy_until_stopped(void *context) {
    Scribe *scribe = context;
    struct pollfd inputs[] = {{.fd = scribe->stop, .events = POLLIN}, {.fd = scribe->writer->pipe, .events = POLLIN}};
    while (poll(inputs, COUNT_OF(inputs), -1) < 0 || !inputs[0].revents)
        scribe->bytes += log_writer_copy(scribe->writer);
    return NULL;
}

static void release(Scribe *scribe) {
    close(scribe->output);
    close(scribe->stop);
    log_writer_close(scribe->writer);
    scribe->writer = NULL;
}

bool scribe_start(Scribe *scribe, const char *log, Error *error) {
    if (!(scribe->writer = log_writer_open(log, &scribe->output, error)))
        return false;
    scribe->stop = eventfd(0, EFD_CLOEXEC);
    if (scribe->stop >= 0 && (errno = pthread_create(&scribe->thread, NULL, copy_until_stopped, scribe)) == 0)
        return true;
    error_set_errno(error, ERROR_INTERNAL, "cannot start the thread for %s", log);
    release(scribe);
    return false;
}

void scribe_stop(Scribe *scribe) {
    if (!scribe->writer)
        return;
    eventfd_write(scribe->stop, 1);
    pthread_join(scribe->thread, NULL);
    release(scribe);
}
