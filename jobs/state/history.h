// Adding to a job's records. Functions that take `data` own it, and it may be NULL.
#pragma once

#include <stdarg.h>

#include "jobs/state/job.h"

// Stores `body` with the job's next id, `notes.last_record`, and returns its size. An evaluation also becomes the job's
// `last_evaluation`.
size_t job_add_record(Job *job, RecordKind kind, const char *type, const cJSON *body);
void job_add_event(Job *job, const char *type, cJSON *data, const char *format, ...) PRINTF_LIKE(4);
// Adds a line to the job's `warnings`, and a `notice` like the above, unless it has that line, as after a restart.
void job_warn(Job *job, cJSON *data, const char *message);
// Likewise, but all that has no effect is one warning: if the spec has given that, the message goes at its start.
void job_warn_of_no_effect(Job *job, cJSON *data, const char *message);
// For an attempt that goes on from `step`, where the job had `reached` another. Says so if results
// were dropped, or the last one was cut short.
void job_note_restart(Job *job, int64_t step, int64_t reached, bool dropped_results, const char *format, ...)
    PRINTF_LIKE(5);

// These only make a record: an event's body, and the text that is served.
cJSON *event_create(cJSON *data, const char *message);
cJSON *event_format(cJSON *data, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
void record_print(Buffer *out, int64_t id, const char *type, int64_t attempt, const cJSON *body);
