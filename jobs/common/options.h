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

// docs/notifications.md explains these.
typedef struct {
    const char *const *allowed; // what a job's webhook may begin with
    size_t allowed_count;
    const char *secret;
    double parting_seconds; // how long a shutdown may go on sending what is due
} WebhookOptions;

// In place of a job's id: `jobs_changes` has more.
#define EVERY_JOB "*"

typedef struct {
    const char *data_folder;
    const char *database_folder; // optional: a local one, where the data folder is shared
    ClusterOptions cluster;
    WebhookOptions webhooks;
    bool allow_commands;
    const char *base_folder;          // absolute: where users' relative paths start
    const char *const *allowed_paths; // users' files are read only below these or in the Hugging Face cache
    size_t allowed_path_count;
    int max_preparing, max_cpu_jobs; // at a time
    double model_idle_seconds;
    bool quiet; // keeps all but the server's own troubles off stderr
    // Called from any thread after a job's records or state were committed or it was deleted. It must not call back.
    void (*on_change)(void *context, const char *job_id);
    void *context;
} JobsOptions;
