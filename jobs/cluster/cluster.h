// The hosts that jobs with `nodes` run on, and the program that starts ranks there. Constant once open.
#pragma once

#include <sys/socket.h>

#include "jobs/jobs.h"

typedef enum { LAUNCHER_NONE, LAUNCHER_SLURM, LAUNCHER_MPIRUN } LauncherKind;

typedef struct {
    LauncherKind kind;
    Path program;
    cJSON *arguments;                // the operator's own, for the launcher
    cJSON *hosts;                    // their names, for mpirun
    struct sockaddr_storage address; // of this host, where ranks call back
    socklen_t address_size;
    double launch_seconds;
} Cluster;

// Errors are ERROR_INVALID_REQUEST and name the flag. The cluster must be freed after a failure too.
bool cluster_open(Cluster *cluster, const ClusterOptions *options, Error *error);
void cluster_free(Cluster *cluster);
// Whether the cluster could run a job with this spec. Errors are ERROR_INVALID_SPEC.
bool cluster_admits(const Cluster *cluster, const cJSON *spec, Error *error);
