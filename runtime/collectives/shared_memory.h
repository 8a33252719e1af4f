// Collectives between CPU ranks on one host, through a memory file that they all hold.
//
// Calls return when they are done. A rank waits for its peers for as long as they take: finding a dead or stalled one
// is the supervisor's job.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/device/backend.h"

enum { SHARED_MEMORY_DESCRIPTOR = 4, SHARED_MEMORY_MOST_RANKS = 64 };

// Returns once all ranks have opened the file, which starts empty and stays the caller's. `backend` does the copying
// and adding, and must compute in fp32 in host memory.
Collectives *shared_memory_open(int descriptor, int rank, int world, Backend *backend, Error *error);
