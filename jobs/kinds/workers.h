// What the runs of Lockstep's own programs share: they pulse, so a stall can be told from slow work.
#pragma once

#include "jobs/run/run.h"

// The worker that suits the run's devices.
const char *workers_program(const Run *run);
// Blames ranks that stall or disagree, and tells those that wait when a peer advances.
void workers_watch(Run *run);
