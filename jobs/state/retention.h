// Which checkpoints to keep. A pure decision.
#pragma once

#include "jobs/store/checkpoint_rows.h"

typedef struct {
    int64_t limit;     // save_total_limit, or 0 for none
    int64_t best_step; // or NO_STEP
    bool succeeded;
} RetentionPolicy;

// Sets `doomed` in `saved`, which is in order of step, and returns how many are. The latest and the best count towards
// the limit but always stay. Beside the limit stays the newest recovery checkpoint, until success.
size_t retention_mark(SavedStep *saved, size_t count, const RetentionPolicy *policy);
