// Asks a child process about the GPUs, so that the server never loads or waits for a driver.
#pragma once

#include "jobs/launch/process.h"
#include "jobs/queue/schedule.h"

typedef struct {
    bool known;     // a probe has ended, or there is no need for one
    bool possible;  // the CUDA worker is installed and GPUs are not hidden
    bool expected;  // the machine has an NVIDIA GPU, and GPUs are not hidden
    bool failing;   // the last probe said nothing usable; `devices` are from an earlier one
    cJSON *devices; // as docs/protocol.md has them, or NULL
    GpuSet present, busy;
    int64_t least_memory_bytes; // of those present
    Error problem;              // why there are none, or why it is failing; may be empty
    double started_at, ended_at;
    double seconds; // that the last one took
    bool running;
    Process process;
    int output;
} Probe;

void probe_init(Probe *probe);
void probe_free(Probe *probe);
// Whether the machine has NVIDIA GPUs of which none can be used. `problem` says why.
bool probe_misses_gpus(const Probe *probe);
// Does nothing if no probe is possible or one is running.
void probe_start(Probe *probe, double now);
// Never waits. Returns whether a probe has just ended.
bool probe_poll(Probe *probe, double now);
