#include "server/cli/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

// Any thread may be the one that takes the signal, so a sleep need not be cut short by it.
enum { POLL_MICROSECONDS = 200000 };

static atomic_bool requested, interrupted, must_end;

static void on_interrupt(int number) {
    if (number != SIGINT)
        must_end = true;
    requested = true;
    if (atomic_exchange(&interrupted, true))
        _exit(128 + number);
}

// A terminal that closes may say so twice, through the kernel and the shell, and neither is a user's impatience.
static void on_hang_up(int number) {
    (void)number;
    must_end = requested = true;
}

static void on_failed_write(int number) {
    (void)number;
}

// Handlers, since workers would inherit a signal that is blocked or ignored.
void interrupt_catch(void) {
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction inherited;
    action.sa_handler = on_hang_up;
    if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN) // as under nohup
        sigaction(SIGHUP, &action, NULL);
    action.sa_handler = on_failed_write;
    sigaction(SIGPIPE, &action, NULL);
    sigaction(SIGXFSZ, &action, NULL);
}

bool interrupt_requested(void) {
    return requested;
}

bool interrupt_dismiss(void) {
    interrupted = false;
    requested = false;
    if (must_end)
        requested = true;
    return !requested;
}

void interrupt_wait(void) {
    while (!requested)
        usleep(POLL_MICROSECONDS);
}
