// A job's recorded checkpoints: adding, pruning, and going back to one.
// A folder is removed only after the removal of its record is on disk.
#pragma once

#include "jobs/state/job.h"

SavedStep *checkpoint_find(const Job *job, int64_t step);
// What going back to the step of a `saving` report would restore: the job as it is now. Its `snapshot` is the caller's.
SavedStep checkpoint_mark(const Job *job, const cJSON *report);
// Records a `checkpoint` report and its mark, whose snapshot it takes, then prunes.
void checkpoint_add(Job *job, SavedStep mark, const cJSON *report);
// For a second report of a step, which can only make it regular, or the best.
void checkpoint_confirm(Job *job, SavedStep *saved, const cJSON *report);
void checkpoints_prune(Job *job);
// Acts on a `resumed` report. Fails, changing nothing, if its step is neither 0 nor a checkpoint's.
bool checkpoint_go_back(Job *job, const cJSON *report, Error *error);
