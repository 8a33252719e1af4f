// One rank of a job. Each worker program is a `main` that passes its own Platform to worker_main.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/device/placement.h"

typedef struct {
    Backend *(*open_backend)(const Placement *placement, Error *error);
    // Called only for two or more ranks, before the model loads. Returns once a collective has been seen to work.
    Collectives *(*open_collectives)(const Placement *placement, Backend *backend, Error *error);
} Platform;

// Runs the task that the supervisor sends, and returns the exit status.
int worker_main(const Platform *platform);
