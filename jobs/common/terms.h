// What the server and every part of jobs/ speak of: states, records, and pages of them.
#pragma once

#include <string.h>

#include "runtime/common/base/json.h"

enum { NO_STEP = -1 };
enum { JOBS_SHUTDOWN_SECONDS = 60, JOBS_MAX_WAITING = 100000 };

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

static inline const char *job_state_name(JobState state) {
    static const char *const NAMES[JOB_STATE_COUNT] = {
        [JOB_PREPARING] = "preparing", [JOB_QUEUED] = "queued", [JOB_RUNNING] = "running",    [JOB_PAUSED] = "paused",
        [JOB_SUCCEEDED] = "succeeded", [JOB_FAILED] = "failed", [JOB_CANCELLED] = "cancelled"};
    return NAMES[state];
}

// JOB_STATE_COUNT for a name that is not known.
static inline JobState job_state_from_name(const char *name) {
    JobState state = 0;
    while (state < JOB_STATE_COUNT && strcmp(name, job_state_name(state)) != 0)
        state++;
    return state;
}

static inline bool job_state_is_final(JobState state) {
    return state == JOB_SUCCEEDED || state == JOB_FAILED || state == JOB_CANCELLED;
}

typedef struct {
    int64_t jobs[JOB_STATE_COUNT];
    int64_t steps, examples, tokens, restarts, stalls; // since the server started
} JobStatistics;

// Called for each item of a page. `json` is an object, valid during the call.
typedef void ItemVisitor(void *context, const char *json, size_t length);

typedef enum { DRY_RUNS_TOO, DRY_RUNS_ONLY, DRY_RUNS_LEFT_OUT } DryRunFilter;

typedef struct {
    const char *state, *name, *id_prefix, *after; // each optional; `after` is a job's id
    DryRunFilter dry_runs;
    const cJSON *metadata; // optional: pairs that must all match
    int limit;
} JobQuery;

typedef struct {
    const char *after, *purpose; // each optional
    bool oldest_first;
    int limit;
} UploadQuery;

// The database stores these values.
typedef enum { RECORD_METRICS = 1, RECORD_EVALUATION = 2, RECORD_EVENT = 4, RECORD_CHECKPOINT = 8 } RecordKind;

typedef struct {
    int kinds;           // a mask of RecordKind
    int64_t after;       // a record's id, or 0
    int64_t after_step;  // metrics only
    int64_t before_step; // only what came before that step's metrics; 0 for no bound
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
