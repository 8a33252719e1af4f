#include "runtime/train/team.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"

bool team_open(Team *team, Error *error) {
    team->exchange = team->backend->ops->allocate(team->backend, EXCHANGE_BYTES);
    team->staging = malloc(STAGING_FLOATS * sizeof(float));
    return (team->exchange && team->staging) || fail_memory(error);
}

void team_close(Team *team) {
    if (team->exchange)
        team->backend->ops->release(team->backend, team->exchange, EXCHANGE_BYTES);
    free(team->staging);
}

bool team_sum_exchange(const Team *team, double *sums, int64_t count, Error *error) {
    if (!collectives_all_reduce(team->group, team->exchange, count, error))
        return false;
    collectives_join(team->group);
    return team->backend->ops->download(team->backend, sums, team->exchange, count * sizeof *sums, error);
}

bool team_sum(const Team *team, double *values, int64_t count, Error *error) {
    Backend *backend = team->backend;
    for (int64_t first = 0; team->group->world > 1 && first < count; first += EXCHANGE_DOUBLES) {
        int64_t piece = min_i64(EXCHANGE_DOUBLES, count - first);
        backend->ops->upload(backend, team->exchange, values + first, piece * sizeof *values);
        if (!team_sum_exchange(team, values + first, piece, error))
            return false;
    }
    return true;
}

bool team_gather(const Team *team, double own, double values[MAX_RANKS], Error *error) {
    for (int rank = 0; rank < team->group->world; rank++)
        values[rank] = rank == team->group->rank ? own : 0;
    return team_sum(team, values, team->group->world, error);
}

bool team_meet(const Team *team, Error *error) {
    return team_sum(team, &(double){0}, 1, error);
}

const void *team_view(const Team *team, const void *device, size_t bytes, Error *error) {
    Backend *backend = team->backend;
    collectives_join(team->group);
    if (backend->host_memory)
        return backend->ops->synchronize(backend, error) ? device : NULL;
    return backend->ops->download(backend, team->staging, device, bytes, error) ? team->staging : NULL;
}

void team_report(const Team *team, cJSON *message) {
    if (team_is_first(team))
        link_send(team->link, message);
    else
        cJSON_Delete(message);
}
