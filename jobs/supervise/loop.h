// The supervisor's loop. It holds the ledger's lock except while it polls.
#pragma once

#include "jobs/supervise/devices.h"

// Returns once a shutdown has ended every run.
void supervise(Devices *devices);
