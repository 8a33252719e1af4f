// One rank among its peers: its device, and its ways to agree with them and to report.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/common/protocol/link.h"
#include "runtime/device/backend.h"

enum {
    STAGING_FLOATS = 1 << 19,   // a piece of a tensor on its way between a file and the device
    EXCHANGE_DOUBLES = 1 << 12, // the most that one all-reduce sums
    EXCHANGE_BYTES = EXCHANGE_DOUBLES * sizeof(double),
};

typedef struct {
    Link *link;
    Backend *backend;
    Collectives *group;
    double *exchange; // [EXCHANGE_DOUBLES] on the device
    float *staging;   // [STAGING_FLOATS] on the host
} Team;

// Allocates the buffers, once the first three members are set. Close on failure too.
bool team_open(Team *team, Error *error);
void team_close(Team *team);

static inline bool team_is_first(const Team *team) {
    return team->group->rank == 0;
}

// Sums the first `count` values of `exchange` over ranks, and waits for them. Collective.
bool team_sum_exchange(const Team *team, double *sums, int64_t count, Error *error);
// Replaces host values with their sums over ranks. Collective.
bool team_sum(const Team *team, double *values, int64_t count, Error *error);
// Gives every rank the value of each. Collective.
bool team_gather(const Team *team, double own, double values[MAX_RANKS], Error *error);
// Returns once every rank has called it.
bool team_meet(const Team *team, Error *error);
// Up to STAGING_FLOATS floats' worth of device memory, as all operations and collectives so far leave it. It is
// readable until the next call. NULL on failure.
const void *team_view(const Team *team, const void *device, size_t bytes, Error *error);
// Sends a report, and takes ownership of it. Only the first rank's are sent.
void team_report(const Team *team, cJSON *message);
