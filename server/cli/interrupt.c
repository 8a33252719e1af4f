#include "server/cli/interrupt.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_bool requested;
static sem_t arrived;

static void on_interrupt(int number) {
    if (atomic_exchange(&requested, true))
        _exit(128 + number);
    sem_post(&arrived);
}

static void on_failed_write(int number) {
    (void)number;
}

// Handlers, since workers would inherit a signal that is blocked or ignored.
void interrupt_catch(void) {
    sem_init(&arrived, 0, 0);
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
        sem_wait(&arrived);
}
