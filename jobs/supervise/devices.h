// Which run or guest holds what, and what the probe has seen of the rest. It keeps the ledger's fleet current, under
// its lock.
#pragma once

#include "jobs/models/guest.h"
#include "jobs/queue/probe.h"
#include "jobs/run/run.h"

typedef struct {
    Site *site;
    Ledger *ledger; // the site's
    Run *runs;
    Guest *guests;       // oldest first
    int slots[LANE_GPU]; // runs at a time, for the lanes that GPUs do not limit
    Probe probe;
    pthread_cond_t probed;
    GpuSet gpus_released;    // that no probe has seen since
    double gpus_released_at; // monotonic
} Devices;

// After the runs, the guests or the probe have changed.
void devices_survey(Devices *devices);
// For a run or a guest that has left its list, with the GPUs that it held.
void devices_take_back(Devices *devices, GpuSet gpus);
// How many more runs a lane that GPUs do not limit has room for.
int devices_free_slots(const Devices *devices, Lane lane);
// A literal that says why nothing may start, or NULL.
const char *devices_hold(const Devices *devices);

// `now` is monotonic.
// Starts a probe when one is due, and acts on one that has ended.
void devices_tend_probe(Devices *devices, double now);
// Whether the last probe is recent enough to start a job on GPUs.
bool devices_are_fresh(const Devices *devices, double now);
// A job does not fall to the CPU on old news: the driver may have come up since, as it does after a boot.
bool devices_await_recheck(const Devices *devices, Lane lane, double now);
// Whether another program's leaving could let a job start.
bool devices_are_awaited(const Devices *devices);
