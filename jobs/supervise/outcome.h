// What becomes of a job once an attempt is over: its run is restarted, or released.
#pragma once

#include "jobs/run/run.h"

void run_conclude(Run *run);
// For each turn of a shutdown. Training that has begun is left to save until the deadline; the rest can be redone.
void run_wind_down(Run *run);
