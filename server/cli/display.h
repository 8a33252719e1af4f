// What the commands print. Text from jobs is made printable on the way, so none of it can steer a terminal.
#pragma once

#include "runtime/common/base/json.h"
#include "server/cli/settings.h"

typedef struct {
    char text[24];
} Short;

Short short_bytes(double bytes);
Short short_duration(double seconds);

// One line on stdout.
void display_line(const char *format, ...) PRINTF_LIKE(1);
void display_json(const cJSON *value);
// Prints the error on stderr, and gives the exit code for its kind.
ExitCode display_error(const Error *error);

// Appends what a job is doing, on one line. `last_step` is a metrics record or NULL, and `bar_width` may be 0.
void describe_progress(Buffer *out, const cJSON *job, const cJSON *last_step, int bar_width);
// An event or an evaluation.
void display_record(const cJSON *record);
// A new job's id on stdout, and its warnings on stderr.
void display_submitted(const cJSON *job, bool json);
void display_job(const cJSON *job);
void display_job_table(const cJSON *jobs);
