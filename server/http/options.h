#pragma once

#include "jobs/jobs.h"

// The strings must outlive the server, except for the tokens.
typedef struct {
    const char *host;
    int port;                       // 0 picks a free one
    const char *token, *read_token; // each optional
    const char *const *allowed_hosts;
    size_t allowed_host_count;
    const char *certificate_path, *key_path; // PEM files: both or neither
    int64_t max_upload_bytes;
    JobsOptions jobs; // the server sets `on_change` and `context`, and follows `quiet` too
} ServerOptions;
