#include "server/cli/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

// Any thread may be the one that takes the signal, so a sleep need not be cut short by it.
enum { POLL_MICROSECONDS = 200000 };

static atomic_bool requested;

static void on_interrupt(int number) {
    if (atomic_exchange(&requested, true))
        _exit(128 + number);
}

static void on_failed_write(int number) {
    (void)number;
}

// Handlers, since workers would inherit a signal that is blocked or ignored.
void interrupt_catch(void) {
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    action.sa_handler = on_failed_write;
    sigaction(SIGPIPE, &action, NULL);
    sigaction(SIGXFSZ, &action, NULL);
}

bool interrupt_requested(void) {
    return requested;
}

void interrupt_wait(void) {
    while (!requested)
        usleep(POLL_MICROSECONDS);
}
