// How long a rank polls for its peers before it gives up.
#pragma once

#include "runtime/device/placement.h"

typedef struct {
    Link *link; // if set, the time starts again whenever the supervisor says that some rank has advanced
    double limit_seconds, idle_seconds;
    double started, last_poll;
    uint64_t peer_progress;
} Deadline;

// The supervisor ends a stalled job and names the rank at fault. This one is later, in case it does not.
Deadline deadline_backstop(const Placement *placement);
// `link` is NULL for one that nothing extends.
Deadline deadline_after(double seconds, Link *link);

void deadline_restart(Deadline *deadline);
// Call on every poll. Time that the process spent stopped hardly counts.
bool deadline_passed(Deadline *deadline);
// Gives up the core for a small share of the time waited so far: short waits stay short and long ones are cheap.
void deadline_rest(const Deadline *deadline);
