// Collectives between GPUs, through NCCL.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/device/placement.h"

// Sets NCCL's environment, which it reads once per process. Call before CUDA starts threads that read it too.
void nccl_collectives_configure(const Placement *placement);

// A Platform's `open_collectives`, for the CUDA back end. If the trial with known values hangs or gives wrong bytes,
// the error is ERROR_PEER_TO_PEER_FAILED while `peer_to_peer` is true in `start`, and ERROR_COLLECTIVE_FAILED after.
Collectives *nccl_collectives_open(const Placement *placement, Backend *backend, Error *error);
