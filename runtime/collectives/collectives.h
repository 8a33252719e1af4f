// The table of collectives: shared memory for CPU ranks on one host, NCCL for GPUs.
//
// 1. Buffers are device memory, and results replace inputs. Every rank makes the same calls in the same order.
// 2. A collective sees every operation issued before it, and may run beside later ones until it is joined.
//    Collectives finish in the order that they were issued.
// 3. Sums are taken in a fixed order, and every rank that gets a sum gets the same bits.
// 4. A failure sticks: every later call returns it. So a caller that cannot act on one may give a NULL `error`.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/common/base/error.h"

typedef struct Collectives Collectives;

typedef struct {
    void (*close)(Collectives *group);
    bool (*reduce_scatter)(Collectives *group, float *values, int64_t count_per_rank, Error *error);
    bool (*all_gather)(Collectives *group, void *data, size_t bytes_per_rank, Error *error);
    bool (*all_reduce)(Collectives *group, double *values, int64_t count, Error *error);
    // Optional: for collectives that finish after they return.
    void (*join_first)(Collectives *group, int64_t count);
    // Optional: zeroed memory that all ranks see, valid until `close`. Collective; at most once.
    void *(*share)(Collectives *group, size_t bytes, Error *error);
} CollectivesOps;

// The first member of each implementation's own state. A single rank needs none: its `ops` may be NULL.
struct Collectives {
    const CollectivesOps *ops;
    int rank, world;
    int64_t issued; // collectives so far
    bool failed;
    Error error;
};

// These publish the call in the pulse, then make it.

// `values` is `world` slices. This rank's slice becomes the sum of that slice over ranks; the others are undefined.
bool collectives_reduce_scatter(Collectives *group, float *values, int64_t count_per_rank, Error *error);
// `data` is `world` slices. Each is filled from the rank that it belongs to.
bool collectives_all_gather(Collectives *group, void *data, size_t bytes_per_rank, Error *error);
bool collectives_all_reduce(Collectives *group, double *values, int64_t count, Error *error);

// Makes later operations wait for the first `count` collectives ever issued, or for all so far. The host does not wait.
// Like an operation of the back end, a join that fails is reported by the next download or synchronization.
void collectives_join_first(Collectives *group, int64_t count);
void collectives_join(Collectives *group);
