// What readers see of a run's ranks.
#pragma once

#include "jobs/run/run.h"

// Brings the bulletin up to date.
void run_show(Run *run);
