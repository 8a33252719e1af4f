// How the operator has set the server up.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// docs/clusters.md explains these. Without a `launcher` there is no cluster.
typedef struct {
    const char *launcher, *hostfile, *address;
    const char *const *arguments;
    size_t argument_count;
    double launch_seconds;
} ClusterOptions;

typedef struct {
    const char *data_folder;
    const char *database_folder; // optional: a local one, where the data folder is shared
    ClusterOptions cluster;
    bool allow_commands;
    const char *base_folder;          // absolute: where users' relative paths start
    const char *const *allowed_paths; // users' files are read only below these or in the Hugging Face cache
    size_t allowed_path_count;
    int max_preparing, max_cpu_jobs; // at a time
    bool quiet;                      // keeps all but the server's own troubles off stderr
    // Called, from any thread and with no lock held, after a job's records or state were committed or it was deleted.
    void (*on_change)(void *context, const char *job_id);
    void *context;
} JobsOptions;
