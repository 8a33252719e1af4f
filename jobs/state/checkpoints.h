// A job's recorded checkpoints: adding, pruning, and going back to one.
// A folder is removed only after the removal of its record is on disk.
#pragma once

#include "jobs/state/job.h"

SavedStep *checkpoint_find(const Job *job, int64_t step);
// Records a `checkpoint` report, then prunes. A second report of a step can only make it regular, or the best.
void checkpoint_add(Job *job, const cJSON *report);
void checkpoints_prune(Job *job);
// Acts on a `resumed` report. Fails, changing nothing, if its step is neither 0 nor a checkpoint's.
bool checkpoint_go_back(Job *job, const cJSON *report, Error *error);
