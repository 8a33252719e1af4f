// One rank of a job. Each worker program is a `main` that passes its own Platform to worker_main.
#pragma once

#include "runtime/backend/backend.h"
#include "runtime/collectives/collectives.h"
#include "runtime/protocol/link.h"

// A rank's place in its job, from the `start` message.
typedef struct {
    int rank, world;
    int local_rank, local_world; // among the job's ranks on this host
    int threads;
    DType precision; // what the spec asks for; a back end without it computes in fp32
    bool tf32;       // likewise
    Heads heads;     // the model's, so that a back end can check the attention kernel that it will use
    Link *link;      // for notices, the rendezvous, and further members of `start`
} Placement;

typedef struct {
    Backend *(*open_backend)(const Placement *placement, Error *error);
    // Called only for two or more ranks, before the model loads. Returns once a collective has been seen to work.
    Collectives *(*open_collectives)(const Placement *placement, Backend *backend, Error *error);
} Platform;

// Runs the task that the supervisor sends, and returns the exit status.
int worker_main(const Platform *platform);
