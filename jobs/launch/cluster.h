// The hosts that jobs with `nodes` run on, and the program that starts ranks there. Constant once open.
#pragma once

#include <sys/socket.h>

#include "jobs/common/options.h"
#include "runtime/common/base/files.h"
#include "runtime/common/base/json.h"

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
// Whether the cluster could run a job on that many nodes. Errors are ERROR_INVALID_SPEC.
bool cluster_admits(const Cluster *cluster, int nodes, Error *error);
// How many of mpirun's hosts are not among `lost`, an array of names that may be NULL.
int cluster_usable_hosts(const Cluster *cluster, const cJSON *lost);
