// Ranks that call back from the cluster's hosts.
#pragma once

#include "jobs/launch/crew.h"

// Welcomes those at the gate, and returns how many have joined so far. With the last one the gate closes, and each
// member learns its place on its host. Never waits.
int crew_admit(Crew *crew, const LaunchOrder *order, double now);
