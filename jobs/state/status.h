// How a job stands, as users see it.
#pragma once

#include "runtime/common/spec/spec.h"

typedef enum { COUNT_EXAMPLES, COUNT_TOKENS, COUNT_TARGET_TOKENS, COUNT_KINDS } CountKind;

// What metrics records call a step's own counts, and the totals.
extern const char *const BATCH_COUNT_NAMES[COUNT_KINDS], *const SEEN_COUNT_NAMES[COUNT_KINDS];

// NaN is unknown, and is served as null.
typedef struct {
    int64_t step;
    double epoch, seen[COUNT_KINDS];
    double num_examples, total_steps; // that a command announced; other jobs have a plan
    double effective_batch_size, loss, tokens_per_second, eta_seconds;
} Progress;

typedef struct {
    bool pausing;
    int64_t attempt;
    int64_t created_at, updated_at, started_at, finished_at; // Unix times, or 0
    Progress progress;
    // Documents that are served as they came. NULL is null.
    cJSON *plan, *execution, *error, *last_evaluation, *best_evaluation;
    cJSON *pending_export;        // `step`, `merge`, `dtype` and `gguf`. One that an earlier release began has none
    cJSON *warnings, *lost_hosts; // arrays of strings
} Status;

Progress progress_at_start(const Spec *spec);
// Takes the step, the totals and the measures of a metrics record. For NULL they are unknown, at step 0.
void progress_take(Progress *progress, const cJSON *metrics);

void status_free(Status *status);
