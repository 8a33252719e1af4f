// A non-blocking NCCL communicator: no call into NCCL can hold the rank beyond a deadline.
#pragma once

#include <nccl.h>

#include "runtime/collectives/collectives.h"
#include "runtime/collectives/deadline.h"
#include "runtime/device/placement.h"

typedef struct {
    ncclComm_t handle;
    int rank, gpu;
    Deadline deadline; // of the wait in progress
} Communicator;

// Returns once every rank has joined. After a failure, here or below, only communicator_abort may follow.
bool communicator_open(Communicator *communicator, const Placement *placement, Error *error);
// Takes what an NCCL call returned, and polls until the call is over: only then is a collective on its stream.
bool communicator_settle(Communicator *communicator, ncclResult_t result, const char *action, Error *error);
// Fails if NCCL has met an error in the background, or if the deadline has passed.
bool communicator_keep_waiting(Communicator *communicator, const char *action, Error *error);

// For a communicator with nothing left on its stream.
bool communicator_close(Communicator *communicator, Error *error);
// Ends whatever is in flight. False if NCCL has not finished that in a second, in which case it may never.
bool communicator_abort(Communicator *communicator);
