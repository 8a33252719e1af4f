// Ranks on the cluster's hosts. One launcher, srun or mpirun, starts an agent for each rank, and those call back.
#pragma once

#include "jobs/launch/crew.h"

typedef struct {
    const Cluster *cluster;
    const char *job_id;
    int nodes, gpus_per_worker; // the latter is 0 on CPUs
    const cJSON *lost_hosts;    // names to stay off, or NULL
    Path ticket;                // where the agents find how to call back
    double contact_seconds;     // after which an agent that hears nothing gives up
} ClusterOrder;

// Starts the launcher of a new crew, and opens its gate.
bool launch_on_cluster(Crew *crew, const LaunchOrder *order, const ClusterOrder *spread, Error *error);
