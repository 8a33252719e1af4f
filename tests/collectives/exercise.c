// Takes the place of worker_main in a worker program, and puts its collectives through the scenario that `start` names.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/pulse.h"
#include "runtime/common/base/random.h"
#include "runtime/programs/worker/worker.h"

enum { BUFFER_BYTES = 12 << 20 };

typedef struct {
    Link *link;
    Backend *backend;
    Collectives *group;
    void *device, *host; // BUFFER_BYTES each
} Rank;

// Sums of these are exact in double, and in fp32 they depend on the order.
static float value_of(int rank, int64_t index) {
    uint32_t bits = random_bits(rank + 1, (uint32_t)index);
    return (float)((int32_t)bits >> 8) / (float)(1 << (bits & 15));
}

static void fill(const Rank *rank, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((float *)rank->host)[i] = value_of(rank->group->rank, i);
    rank->backend->ops->upload(rank->backend, rank->device, rank->host, count * sizeof(float));
}

static bool fetch(const Rank *rank, size_t bytes, Error *error) {
    collectives_join(rank->group);
    return rank->backend->ops->download(rank->backend, rank->host, rank->device, bytes, error);
}

// Reduces and gathers as a step does. `order` lists the terms of each sum, as ranks counted up from the slice's owner.
static bool check_step(const Rank *rank, int64_t slice, Error *error) {
    int world = rank->group->world;
    const cJSON *order = json_get(link_start(rank->link), "order"), *hop;
    fill(rank, slice * world);
    if (!collectives_reduce_scatter(rank->group, rank->device, slice, error) ||
        !collectives_all_gather(rank->group, rank->device, slice * sizeof(float), error) ||
        !fetch(rank, slice * world * sizeof(float), error))
        return false;
    for (int64_t i = 0; i < slice * world; i++) {
        float sum = 0;
        cJSON_ArrayForEach(hop, order) {
            sum += value_of((i / slice + hop->valueint) % world, i);
        }
        if (((float *)rank->host)[i] != sum)
            return fail(error, ERROR_INTERNAL, "element %ld of %ld is wrong", (long)i, (long)slice * world);
    }
    return true;
}

// One collective for each element, with no wait between them.
static bool check_many_in_flight(const Rank *rank, int count, Error *error) {
    double *values = rank->host;
    for (int i = 0; i < count; i++)
        values[i] = value_of(rank->group->rank, i);
    rank->backend->ops->upload(rank->backend, rank->device, values, count * sizeof *values);
    for (int i = 0; i < count; i++)
        if (!collectives_all_reduce(rank->group, (double *)rank->device + i, 1, error))
            return false;
    if (!fetch(rank, count * sizeof *values, error))
        return false;
    for (int i = 0; i < count; i++) {
        for (int peer = 0; peer < rank->group->world; peer++)
            values[i] -= value_of(peer, i);
        if (values[i] != 0)
            return fail(error, ERROR_INTERNAL, "sum %d is wrong", i);
    }
    return true;
}

static bool run_scenario(const Rank *rank, Error *error) {
    const char *scenario = json_string(link_start(rank->link), "scenario", "");
    bool odd_one = rank->group->rank == 1;
    if (strcmp(scenario, "sums") == 0) {
        int64_t largest = BUFFER_BYTES / (int64_t)sizeof(float) / rank->group->world - 3;
        return check_step(rank, 1, error) && check_step(rank, 1001, error) && check_step(rank, largest, error) &&
               check_many_in_flight(rank, 600, error);
    }
    if (strcmp(scenario, "other_size") == 0)
        return collectives_all_reduce(rank->group, rank->device, odd_one ? 3 : 2, error);
    if (strcmp(scenario, "other_operation") == 0)
        return odd_one ? collectives_all_gather(rank->group, rank->device, 8, error)
                       : collectives_all_reduce(rank->group, rank->device, rank->group->world, error);
    pulse_enter(scenario); // "late": rank 1 stays away until it is told to pause
    while (odd_one && !link_pause_requested(rank->link))
        usleep(20000);
    return check_many_in_flight(rank, 1, error);
}

static void leave(void) {
    _exit(1);
}

int worker_main(const Platform *platform) {
    Error error;
    Rank rank = {.link = link_open(CHANNEL_DESCRIPTOR, leave, &error)};
    if (!rank.link)
        return 1;
    const cJSON *start = link_start(rank.link);
    Placement placement = {.rank = json_integer(start, "rank", 0),
                           .world = json_integer(start, "world", 0),
                           .local_world = json_integer(start, "local_world", 0),
                           .threads = 1,
                           .stall_seconds = json_number(start, "stall_seconds", 30),
                           .link = rank.link};
    bool passed = (rank.backend = platform->open_backend(&placement, &error)) &&
                  (rank.group = platform->open_collectives(&placement, rank.backend, &error)) &&
                  (((rank.device = rank.backend->ops->allocate(rank.backend, BUFFER_BYTES)) &&
                    (rank.host = malloc(BUFFER_BYTES))) ||
                   fail_memory(&error)) &&
                  run_scenario(&rank, &error);
    free(rank.host);
    if (!passed) {
        link_send_error(rank.link, &error);
        pause(); // until the test has heard from every rank: mpirun would end the others
        leave();
    }
    rank.group->ops->close(rank.group);
    rank.backend->ops->release(rank.backend, rank.device, BUFFER_BYTES);
    rank.backend->ops->close(rank.backend);
    link_send(rank.link, channel_message("done"));
    link_close(rank.link);
    return 0;
}
