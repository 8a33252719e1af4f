// A run's way through its stages.
#pragma once

#include "jobs/run/run.h"

// Does whatever is due, and returns false once the run can be freed. It starts children, which die with the thread
// that called, so it is for the supervisor's alone.
bool run_advance(Run *run);
