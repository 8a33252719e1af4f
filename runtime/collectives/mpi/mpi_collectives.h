// Collectives between CPU ranks on any number of hosts, through MPI.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/device/placement.h"

// A Platform's `open_collectives`. It starts MPI, and closing it ends MPI, so a process can do this once. The launcher
// must have given the process the placement's rank and world. Only the calling thread may use the result.
Collectives *mpi_collectives_open(const Placement *placement, Backend *backend, Error *error);
