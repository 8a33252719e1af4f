#include "runtime/collectives/deadline.h"

#include <math.h>
#include <sched.h>

#include "runtime/common/base/clock.h"

static const double BACKSTOP_MARGIN_SECONDS = 10;
static const double LONGEST_COUNTED_GAP_SECONDS = 0.5;
static const double SPIN_SECONDS = 300e-6, LONGEST_REST_SECONDS = 2e-3, REST_SHARE = 1.0 / 16;

Deadline deadline_backstop(const Placement *placement) {
    return deadline_after(2 * placement->stall_seconds + BACKSTOP_MARGIN_SECONDS, placement->link);
}

Deadline deadline_after(double seconds, Link *link) {
    Deadline deadline = {.link = link, .limit_seconds = seconds};
    deadline_restart(&deadline);
    return deadline;
}

void deadline_restart(Deadline *deadline) {
    deadline->idle_seconds = 0;
    deadline->started = deadline->last_poll = clock_monotonic();
}

bool deadline_passed(Deadline *deadline) {
    double now = clock_monotonic();
    deadline->idle_seconds += fmin(now - deadline->last_poll, LONGEST_COUNTED_GAP_SECONDS);
    deadline->last_poll = now;
    uint64_t peer_progress = deadline->link ? link_peer_progress(deadline->link) : 0;
    if (peer_progress != deadline->peer_progress)
        deadline->idle_seconds = 0;
    deadline->peer_progress = peer_progress;
    return deadline->idle_seconds > deadline->limit_seconds;
}

void deadline_rest(const Deadline *deadline) {
    double waited = deadline->last_poll - deadline->started;
    if (waited < SPIN_SECONDS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * fmin(waited * REST_SHARE, LONGEST_REST_SECONDS))}, NULL);
}
