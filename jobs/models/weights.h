// Which of a job's weights a model's name stands for.
#pragma once

#include "jobs/state/job.h"

typedef struct {
    int64_t job, step;
    int64_t edition; // a step that is trained again after a restart has another
} WeightsKey;

// Reads "job-ID" or "job-ID@step". `step` is NO_STEP for the first.
bool model_name_parse(const char *name, ResourceId *id, int64_t *step, Error *error);
// The checkpoint at `step`, the model as the job began for 0, or the job's result for NO_STEP.
bool weights_find(const Job *job, int64_t step, WeightsKey *key, Error *error);
