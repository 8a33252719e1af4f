#include "runtime/collectives/collectives.h"

#include "runtime/base/pulse.h"

bool collectives_reduce_scatter(Collectives *group, float *values, int64_t count_per_rank, Error *error) {
    if (group->world == 1)
        return true;
    pulse_enter_collective("reduce_scatter", count_per_rank * group->world * (int64_t)sizeof *values);
    return group->ops->reduce_scatter(group, values, count_per_rank, error);
}

bool collectives_all_gather(Collectives *group, void *data, size_t bytes_per_rank, Error *error) {
    if (group->world == 1)
        return true;
    pulse_enter_collective("all_gather", (int64_t)bytes_per_rank * group->world);
    return group->ops->all_gather(group, data, bytes_per_rank, error);
}

bool collectives_all_reduce(Collectives *group, double *values, int64_t count, Error *error) {
    if (group->world == 1)
        return true;
    pulse_enter_collective("all_reduce", count * (int64_t)sizeof *values);
    return group->ops->all_reduce(group, values, count, error);
}

bool collectives_join(Collectives *group, Error *error) {
    return group->world == 1 || !group->ops->join || group->ops->join(group, error);
}
