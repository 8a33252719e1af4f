// lockstep-prepare: fetches a job's model, tokenizes its data and makes its plan. The supervisor starts it.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/programs/prepare/preparation.h"

static void leave(void) {
    _exit(EXIT_FAILURE);
}

int main(void) {
    static Preparation job;
    struct stat channel;
    if (fstat(CHANNEL_DESCRIPTOR, &channel) != 0 || !S_ISSOCK(channel.st_mode)) {
        fputs("lockstep-prepare is started by `lockstep serve`, and not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    // Left to itself, malloc raises this to 32 MiB, and each thread's arena then keeps what a long row has freed.
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    Error error = {0};
    bool prepared = (job.link = link_open(CHANNEL_DESCRIPTOR, leave, &error)) && prepare(&job, &error);
    if (!prepared)
        fprintf(stderr, "%s: %s\n", error_code_name(error.code), error.message);
    if (prepared)
        link_send(job.link, channel_message("done"));
    else if (job.link)
        link_send_error(job.link, &error);
    if (job.link)
        link_close(job.link);
    // After a failure a thread may still be hashing, which exit handlers must not race.
    _exit(prepared ? EXIT_SUCCESS : EXIT_FAILURE);
}
