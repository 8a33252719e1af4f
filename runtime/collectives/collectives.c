#include "runtime/collectives/collectives.h"

#include "runtime/common/base/pulse.h"

static bool outcome(const Collectives *group, Error *error) {
    if (group->failed && error)
        *error = group->error;
    return !group->failed;
}

// Returns whether there is a call to make.
static bool enter(const Collectives *group, const char *operation, int64_t bytes) {
    if (group->world == 1 || group->failed)
        return false;
    pulse_enter_collective(operation, bytes);
    return true;
}

static void note(Collectives *group, bool issued) {
    group->issued += issued;
    group->failed = !issued;
}

bool collectives_reduce_scatter(Collectives *group, float *values, int64_t count_per_rank, Error *error) {
    if (enter(group, "reduce_scatter", count_per_rank * group->world * (int64_t)sizeof *values))
        note(group, group->ops->reduce_scatter(group, values, count_per_rank, &group->error));
    return outcome(group, error);
}

bool collectives_all_gather(Collectives *group, void *data, size_t bytes_per_rank, Error *error) {
    if (enter(group, "all_gather", (int64_t)bytes_per_rank * group->world))
        note(group, group->ops->all_gather(group, data, bytes_per_rank, &group->error));
    return outcome(group, error);
}

bool collectives_all_reduce(Collectives *group, double *values, int64_t count, Error *error) {
    if (enter(group, "all_reduce", count * (int64_t)sizeof *values))
        note(group, group->ops->all_reduce(group, values, count, &group->error));
    return outcome(group, error);
}

void collectives_join_first(Collectives *group, int64_t count) {
    if (group->world > 1 && group->ops->join_first)
        group->ops->join_first(group, count);
}

void collectives_join(Collectives *group) {
    collectives_join_first(group, group->issued);
}
