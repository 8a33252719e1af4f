// What every run shares. Only `now` and `shutdown_deadline` change, under the ledger's lock.
#pragma once

#include "jobs/launch/cluster.h"
#include "jobs/state/ledger.h"

typedef struct {
    Ledger *ledger;
    Cluster cluster;
    char *base_folder;    // where users' relative paths start
    cJSON *allowed_paths; // and below which their files may be read
    int cores;
    bool allows_commands;
    double idle_seconds;      // after which a model that was loaded to answer is unloaded
    double now;               // seconds spent watching: it skips the time for which the server was stopped
    double shutdown_deadline; // monotonic; 0 until shutdown
} Site;
