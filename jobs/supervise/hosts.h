// A run whose ranks are on the cluster's hosts. Launchers are slow to notice a lost host, or never do, so the agents'
// own beats decide.
#pragma once

#include "jobs/run/run.h"

bool hosts_launch(Run *run, Error *error);
// Lets ranks join, and blames a launch that failed or a host that was lost.
void hosts_watch(Run *run);
// Whether a host has been silent since the attempt's fault, which its loss would explain. The attempt lasts until
// it answers or is lost.
bool hosts_in_doubt(const Run *run);
// Keeps the job's next attempts off the host that the last one lost, with fewer nodes if need be.
void hosts_avoid_lost(Run *run);
