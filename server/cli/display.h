// What the commands print. Text from jobs is made printable on the way, so none of it can steer a terminal.
#pragma once

#include <stdio.h>

#include "runtime/common/base/json.h"
#include "server/cli/exit_code.h"

typedef struct {
    char text[24];
} Short;

Short short_bytes(double bytes);
Short short_duration(double seconds);

// One line. What is waiting on stdout comes before any on stderr.
void display_line_on(FILE *out, const char *format, ...) PRINTF_LIKE(2);
#define display_line(...) display_line_on(stdout, __VA_ARGS__)
// A line on stderr, under the program's name. The format must be a literal.
#define display_note(...) display_line_on(stderr, "lockstep: " __VA_ARGS__)
// Text on stdout that keeps its line ends and tabs.
void display_text(const char *text);
// An array of columns, each an array of as many strings.
void display_columns(const cJSON *columns);
void display_json(const cJSON *value);
bool display_flush(Error *error);
// Prints the error on stderr, and gives the exit code for its kind.
ExitCode display_error(const Error *error);
// The exit code for a job that has ended. If it failed, this says why on stderr.
ExitCode display_outcome(const cJSON *job);

// Appends `activity`, and what the job waits for or how far its phase has come.
void describe_phase(Buffer *out, const char *activity, const cJSON *job);
// Appends what a job is doing, on one line. `last_step` is a metrics record or NULL, and `bar_width` may be 0.
void describe_progress(Buffer *out, const cJSON *job, const cJSON *last_step, int bar_width);
// One of the job's events or evaluations.
void display_record(const cJSON *job, const cJSON *record);
// A reply's `warnings`, on stderr. `shown` is NULL, or an array of those to leave out, which these join.
void display_warnings(const cJSON *reply, cJSON *shown);
// A new job's id on stdout, and its warnings on stderr.
void display_submitted(const cJSON *job, bool json);
void display_job(const cJSON *job);
void display_job_table(const cJSON *jobs);
