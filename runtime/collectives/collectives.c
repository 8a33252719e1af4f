#include "runtime/collectives/collectives.h"

#include "runtime/common/base/pulse.h"

static bool count_issued(Collectives *group, bool issued) {
    group->issued += issued;
    return issued;
}

bool collectives_reduce_scatter(Collectives *group, float *values, int64_t count_per_rank, Error *error) {
    if (group->world == 1)
        return true;
    pulse_enter_collective("reduce_scatter", count_per_rank * group->world * (int64_t)sizeof *values);
    return count_issued(group, group->ops->reduce_scatter(group, values, count_per_rank, error));
}

bool collectives_all_gather(Collectives *group, void *data, size_t bytes_per_rank, Error *error) {
    if (group->world == 1)
        return true;
    pulse_enter_collective("all_gather", (int64_t)bytes_per_rank * group->world);
    return count_issued(group, group->ops->all_gather(group, data, bytes_per_rank, error));
}

bool collectives_all_reduce(Collectives *group, double *values, int64_t count, Error *error) {
    if (group->world == 1)
        return true;
    pulse_enter_collective("all_reduce", count * (int64_t)sizeof *values);
    return count_issued(group, group->ops->all_reduce(group, values, count, error));
}

void collectives_join_first(Collectives *group, int64_t count) {
    if (group->world > 1 && group->ops->join_first)
        group->ops->join_first(group, count);
}

void collectives_join(Collectives *group) {
    collectives_join_first(group, group->issued);
}
