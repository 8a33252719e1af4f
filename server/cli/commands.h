// The commands that main.c names, and what they share.
#pragma once

#include <string.h>

#include "server/api/server.h"
#include "server/cli/client.h"
#include "server/cli/display.h"

// serve.c and doctor.c
CommandFunction command_serve, command_run, command_doctor;
// jobs.c
ClientFunction command_submit;
JobFunction command_show, command_cancel, command_pause, command_resume, command_rename, command_delete;
// list.c and chat.c
ClientFunction command_jobs, command_chat;
// watch.c, logs.c, export.c and download.c
JobFunction command_watch, command_logs, command_export, command_download;

// Submits the jobs that --sweep makes of `base`.
ExitCode submit_sweep(Client *client, const CliSettings *settings, const cJSON *base);
// Follows a job until it ends, and gives the exit code for its result.
ExitCode watch_job(Client *client, const char *id, bool json);
// Saves the artifacts that `names` lists, or all if it is empty. It overwrites nothing.
bool download_artifacts(Client *client, const char *id, const Words *names, const char *folder, Error *error);

static inline ExitCode refuse_usage(const char *cause) {
    display_note("%s", cause);
    return EXIT_USAGE;
}

static inline bool job_has_ended(const cJSON *job) {
    const char *state = json_string(job, "state", "");
    return strcmp(state, "succeeded") == 0 || strcmp(state, "failed") == 0 || strcmp(state, "cancelled") == 0;
}
