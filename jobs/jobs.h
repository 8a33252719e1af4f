// Everything the server can ask of jobs. All calls are thread-safe, and none waits for a child process.
// Resources travel as JSON text, in the shapes that the API serves.
#pragma once

#include "runtime/common/base/files.h"
#include "runtime/common/base/json.h"

typedef struct Jobs Jobs;

enum { JOBS_SHUTDOWN_SECONDS = 60, JOBS_MAX_WAITING = 100000 };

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

// Locks the data folder, migrates the database, takes up interrupted jobs, and starts supervising. Waits a few seconds
// at most to learn of the GPUs.
Jobs *jobs_open(const JobsOptions *options, Error *error);
// Starts nothing more, and has running jobs save and return to the queue. Reads keep working.
void jobs_begin_shutdown(Jobs *jobs);
// Waits for that to end, which takes at most JOBS_SHUTDOWN_SECONDS and a moment, and frees everything.
void jobs_close(Jobs *jobs);

// These append the job to `out` once the change is on disk. `idempotency_key` and `changes` may be NULL.
bool jobs_submit(Jobs *jobs, const cJSON *spec, const char *idempotency_key, Buffer *out, Error *error);
bool jobs_get(Jobs *jobs, const char *id, Buffer *out, Error *error);
bool jobs_cancel(Jobs *jobs, const char *id, Buffer *out, Error *error);
bool jobs_pause(Jobs *jobs, const char *id, Buffer *out, Error *error);
bool jobs_resume(Jobs *jobs, const char *id, const cJSON *changes, Buffer *out, Error *error);
// Starts making artifacts from the checkpoint at `step`, or if that is negative, at `artifacts_step`. `artifacts_path`
// is null until an `export` event follows.
bool jobs_export(Jobs *jobs, const char *id, int64_t step, Buffer *out, Error *error);
// A job that has processes, or whose weights another has yet to read, is ERROR_CONFLICT.
bool jobs_delete(Jobs *jobs, const char *id, Error *error);

// Called for each item of a page. `json` is an object, valid during the call.
typedef void ItemVisitor(void *context, const char *json, size_t length);

typedef struct {
    const char *state, *after; // each optional; `after` is a job's id
    const cJSON *metadata;     // optional: pairs that must all match
    int limit;
} JobQuery;

// Newest first.
bool jobs_list(Jobs *jobs, const JobQuery *query, ItemVisitor *visit, void *context, bool *has_more, Error *error);

typedef enum { RECORD_METRICS = 1, RECORD_EVALUATION = 2, RECORD_EVENT = 4, RECORD_CHECKPOINT = 8 } RecordKind;

typedef struct {
    int kinds;           // a mask of RecordKind
    int64_t after;       // a record's id, or 0
    int64_t after_step;  // metrics only
    int64_t before_step; // metrics only; 0 for no bound
    int max_points;      // metrics only: thin evenly to at most this many, keeping the last; 0 keeps all
    int limit;
    bool newest_first; // `after` then continues downwards
} RecordQuery;

typedef struct {
    int64_t id;
    RecordKind kind;
    const char *type; // "metrics", "evaluation", "checkpoint" or the event's type
    const char *json; // an object that has `id`, `type`, `attempt` and `time`
    size_t length;
} Record;

typedef struct {
    bool has_more;
    bool job_ended; // as of the same snapshot: if set, and not `has_more`, nothing follows
} RecordPage;

typedef void RecordVisitor(void *context, const Record *record);

// In order of id. Takes time in proportion to the page, not to the history. Checkpoints are events too, so RECORD_EVENT
// includes every one ever saved; RECORD_CHECKPOINT alone gives those that still exist, with `best` and `recovery` as
// they are now.
bool jobs_records(Jobs *jobs, const char *id, const RecordQuery *query, RecordVisitor *visit, void *context,
                  RecordPage *page, Error *error);

enum { LOG_OF_PREPARATION = -1 };

// The file that holds a rank's output. It may not exist yet.
bool jobs_log_path(Jobs *jobs, const char *id, int rank, Path *path, Error *error);
// The flat folder of results. Empty text when the job has none yet.
bool jobs_artifacts_path(Jobs *jobs, const char *id, Path *path, Error *error);

// Each device: `id` ("cpu", "cuda:0"), `type`, `name`, `memory_bytes`, `available`, `reason`, and `jobs` holding it.
void jobs_devices(Jobs *jobs, ItemVisitor *visit, void *context);

// Whether the database could be written when that was last tried. Never waits, and has it tried again soon.
bool jobs_are_healthy(Jobs *jobs, Error *error);

typedef enum {
    JOB_PREPARING,
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_PAUSED,
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_STATE_COUNT
} JobState;

const char *job_state_name(JobState state);

typedef struct {
    int64_t jobs[JOB_STATE_COUNT];
    int64_t steps, examples, tokens, restarts, stalls; // since the server started
} JobStatistics;

JobStatistics jobs_statistics(Jobs *jobs);
