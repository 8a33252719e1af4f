#include "runtime/collectives/known_values.h"

#include <stdlib.h>

#include "runtime/common/base/random.h"

// Large enough for a library to take the path that gradients will. Sums are small, like the step's counters.
enum { TRIAL_BYTES = 4 << 20, SUM_COUNT = 8 };

typedef struct {
    Collectives *group;
    Backend *backend;
    void *device, *host; // TRIAL_BYTES each
    int slice;           // floats per rank
} GroupTrial;

// Whole numbers, small enough that their sum over 4,096 ranks is exact in fp32 in any order.
static float known_value(int rank, int index) {
    return (float)(random_bits((uint64_t)rank + 1, (uint32_t)index) & 0xfff);
}

static float known_sum(int world, int index) {
    float sum = 0;
    for (int rank = 0; rank < world; rank++)
        sum += known_value(rank, index);
    return sum;
}

static void send_up(const GroupTrial *trial, size_t bytes) {
    trial->backend->ops->upload(trial->backend, trial->device, trial->host, bytes);
}

static bool fetch(const GroupTrial *trial, size_t bytes, Error *error) {
    collectives_join(trial->group);
    return trial->backend->ops->download(trial->backend, trial->host, trial->device, bytes, error);
}

static size_t send_up_own_values(const GroupTrial *trial) {
    float *values = trial->host;
    int count = trial->slice * trial->group->world;
    for (int i = 0; i < count; i++)
        values[i] = known_value(trial->group->rank, i);
    send_up(trial, count * sizeof *values);
    return count * sizeof *values;
}

static bool is_right_sum(const GroupTrial *trial, const char *operation, int index, double got, Error *error) {
    double expected = known_sum(trial->group->world, index);
    return got == expected ||
           fail(error, ERROR_COLLECTIVE_FAILED, "%s gave rank %d wrong bytes: element %d is %.17g, not %.17g",
                operation, trial->group->rank, index, got, expected);
}

static bool try_all_gather(const GroupTrial *trial, Error *error) {
    const float *values = trial->host;
    size_t bytes = send_up_own_values(trial);
    if (!collectives_all_gather(trial->group, trial->device, trial->slice * sizeof *values, error) ||
        !fetch(trial, bytes, error))
        return false;
    for (int sender = 0; sender < trial->group->world; sender++)
        for (int i = sender * trial->slice; i < (sender + 1) * trial->slice; i++)
            if (values[i] != known_value(sender, i))
                return fail(error, ERROR_COLLECTIVE_FAILED,
                            "all_gather gave rank %d wrong bytes from rank %d: element %d is %.9g, not %.9g",
                            trial->group->rank, sender, i, values[i], known_value(sender, i));
    return true;
}

static bool try_reduce_scatter(const GroupTrial *trial, Error *error) {
    const float *values = trial->host;
    size_t bytes = send_up_own_values(trial);
    if (!collectives_reduce_scatter(trial->group, trial->device, trial->slice, error) || !fetch(trial, bytes, error))
        return false;
    for (int i = trial->group->rank * trial->slice; i < (trial->group->rank + 1) * trial->slice; i++)
        if (!is_right_sum(trial, "reduce_scatter", i, values[i], error))
            return false;
    return true;
}

static bool try_all_reduce(const GroupTrial *trial, Error *error) {
    double *values = trial->host;
    for (int i = 0; i < SUM_COUNT; i++)
        values[i] = known_value(trial->group->rank, i);
    send_up(trial, SUM_COUNT * sizeof *values);
    if (!collectives_all_reduce(trial->group, trial->device, SUM_COUNT, error) ||
        !fetch(trial, SUM_COUNT * sizeof *values, error))
        return false;
    for (int i = 0; i < SUM_COUNT; i++)
        if (!is_right_sum(trial, "all_reduce", i, values[i], error))
            return false;
    return true;
}

// A rank that saw a wrong value does not come here, so the others cannot go on without it.
static bool agree(const GroupTrial *trial, Error *error) {
    return collectives_all_reduce(trial->group, trial->device, 1, error) && fetch(trial, sizeof(double), error);
}

bool known_values_check(Collectives *group, Backend *backend, Error *error) {
    GroupTrial trial = {.group = group,
                        .backend = backend,
                        .device = backend->ops->allocate(backend, TRIAL_BYTES),
                        .host = malloc(TRIAL_BYTES),
                        .slice = TRIAL_BYTES / (int)sizeof(float) / group->world};
    bool passed = ((trial.device && trial.host) || fail_memory(error)) && try_all_gather(&trial, error) &&
                  try_reduce_scatter(&trial, error) && try_all_reduce(&trial, error) && agree(&trial, error);
    free(trial.host);
    // After a failure a collective may still hold the buffer, and freeing it would wait for that. The rank is ending.
    if (passed)
        backend->ops->release(backend, trial.device, TRIAL_BYTES);
    return passed;
}
