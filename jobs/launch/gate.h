// Where one attempt's ranks call back: a TCP port that is open until all have joined. They prove themselves with a
// secret from the ticket, a file in the job's folder that only the server's user can read.
#pragma once

#include "jobs/launch/cluster.h"
#include "runtime/common/protocol/channel.h"

typedef struct Gate Gate;

// Adds the address, port and secret to `ticket`, and writes it to `path`.
Gate *gate_open(const Cluster *cluster, int ranks, cJSON *ticket, const char *path, Error *error);
// Also removes the ticket. Accepts NULL.
void gate_close(Gate *gate);
// The `join` message of a caller that knows the secret, and its non-blocking socket; NULL when there is none for now.
// Other callers are hung up on. Never waits.
cJSON *gate_admit(Gate *gate, int *descriptor);
