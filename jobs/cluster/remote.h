// A run whose ranks are on the cluster's hosts. One launcher starts an agent for each rank, and those call back.
// Launchers are slow to notice a lost host, or never do, so the agents' own beats decide. All calls need the Jobs lock.
#pragma once

#include "jobs/run.h"

// launch.c
// Sets the run's nodes, workers and kind of device from its job's spec.
void remote_place(const Jobs *jobs, Run *run);
bool remote_launch(Jobs *jobs, Run *run, Error *error);
// Keeps the job's next attempts off the host that the last one lost, with fewer nodes if need be.
void remote_avoid_lost_host(Jobs *jobs, Run *run);

// contact.c
// How long a host may be silent before it counts as lost. Its agents give up sooner, so that none is still writing
// when the next attempt starts.
double remote_lost_seconds(const Run *run);
double remote_agent_seconds(const Run *run);
// Lets ranks join, and blames a launch that failed or a host that was lost.
void remote_watch(Jobs *jobs, Run *run);
// Whether a host has been silent since the attempt's fault, which its loss would explain. The attempt lasts until
// it answers or is lost.
bool remote_doubts_a_host(const Jobs *jobs, const Run *run);
