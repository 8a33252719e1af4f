// A job in memory, which is where it is changed. Changes reach the database through the journal.
// Calls that take Jobs need its lock, and a Job without a run is valid only while that is held.
#pragma once

#include <stdarg.h>

#include "jobs/jobs.h"
#include "jobs/retention.h"
#include "jobs/schedule.h"
#include "jobs/store.h"
#include "runtime/common/spec/spec.h"

typedef struct Run Run;

// What the supervisor remembers between attempts.
typedef struct {
    int64_t last_record;          // id
    int64_t last_result;          // no metrics or evaluation has a higher id
    int64_t launches;             // of training
    int64_t furthest_step;        // of any attempt
    int64_t restarts_in_a_row;    // since `furthest_step` last rose
    int64_t owes_restart_event;   // the last attempt was cut short
    int64_t without_peer_to_peer; // direct copies between its GPUs failed their trial, since the last resume
    int64_t had_artifacts;        // when the pending export was asked for
    int64_t results;              // how many have been put in place
    // Of a command, or 0: the first step that may have no record, and the first whose totals are unknown.
    int64_t thinned_from, uncounted_from;
    // The conditions under which `execution` was reported.
    int64_t layout_workers, layout_on_gpus, layout_memory_limit;
} Notes;

typedef struct Job {
    struct Job *next;
    ResourceId id;
    Ticket ticket;
    JobState state;
    cJSON *spec, *status;
    Notes notes;
    bool has_artifacts, deleted;
    int64_t artifacts_step, export_step, best_step; // or NO_STEP
    SavedStep *saved;                               // its checkpoints, in order of step
    size_t saved_count;
    Run *run;
    int64_t batch; // the journal's batch that has its last change
} Job;

// JOB_STATE_COUNT for a name that is not known.
JobState job_state_from_name(const char *name);
bool job_state_is_final(JobState state);
bool job_not_found(const char *id, Error *error);

// Reads `priority, device, workers, gpus`, the first of them at `column`.
Ticket ticket_from_row(Row *row, int64_t job, int column);
// The state that a new job is in: a command has nothing to prepare.
JobState job_first_state(const cJSON *spec);
// Inserts a job in that state, with its first event, and sets `ticket->job`.
bool job_insert(Database *database, const char *id, const cJSON *spec, const cJSON *warnings, Ticket *ticket,
                Error *error);

Job *job_load(Jobs *jobs, const char *id, Error *error);
Job *job_load_number(Jobs *jobs, int64_t number, Error *error);
// For the journal: adds the rows of the jobs changed in the open batch, and frees those that the database now has.
void job_write_rows(Jobs *jobs);
void job_unload_idle(Jobs *jobs);
void job_unload_all(Jobs *jobs);

// After any change to the job's fields.
void job_touch(Jobs *jobs, Job *job);
// Sets a member of the status, taking ownership of `value`.
void job_set(Jobs *jobs, Job *job, const char *key, cJSON *value);
// Also adds the `state` event, and puts the job in its lane or takes it out.
void job_set_state(Jobs *jobs, Job *job, JobState state, const char *message);
// Takes ownership of `failure`, which becomes the job's `error`.
void job_fail(Jobs *jobs, Job *job, cJSON *failure);
// `code`, `message` and `param`.
cJSON *job_error_json(const Error *error);
// The lane that the job should wait in, or LANE_COUNT.
Lane job_lane(const Jobs *jobs, const Job *job);
void job_update_queue(Jobs *jobs, Job *job);
bool job_is_command(const Job *job);
bool job_is_prepared(const Job *job);
bool job_is_pausing(const Job *job);
int64_t job_step(const Job *job);
// A step further than any before ends a row of restarts.
void job_note_step(Job *job, int64_t step);
// Lets the job use every host of the cluster again.
void job_forget_lost_hosts(Jobs *jobs, Job *job);

// Stores `body` with the job's next id, and returns that. If `copy` is not NULL it gets the record as served.
int64_t job_add_record(Jobs *jobs, Job *job, RecordKind kind, const char *type, const cJSON *body, Buffer *copy);
// Each takes ownership of `data`, which may be NULL. The first only makes the record's body.
cJSON *job_format_event(cJSON *data, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
void job_add_event(Jobs *jobs, Job *job, const char *type, cJSON *data, const char *format, ...) PRINTF_LIKE(5);
// Adds a line to the job's `warnings`, and a `notice` like the above, unless it has that line, as after a restart.
void job_warn(Jobs *jobs, Job *job, cJSON *data, const char *message);
// Sets `progress` from a metrics record, or to zero for NULL. A negative `eta_seconds` is unknown.
void job_set_progress(Jobs *jobs, Job *job, const cJSON *metrics, double eta_seconds);
