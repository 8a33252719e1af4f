// Translation between OpenAI's fine-tuning resources and Lockstep's. Nothing is stored for it: every job has both
// views. Each function gives a new value, or NULL.
#pragma once

#include "jobs/jobs.h"

#define OPENAI_EVENT_PREFIX "ftevent-"
#define OPENAI_CHECKPOINT_PREFIX "ftckpt_"

// Fields that OpenAI does not define pass through as fields of the spec.
cJSON *openai_to_spec(const cJSON *body, Error *error);
// Has an error about a spec, and its `faults` unless they are NULL, name the request's own fields.
void openai_rename_params(cJSON *faults, Error *error);

cJSON *openai_job(const cJSON *job);
cJSON *openai_event(const cJSON *record);
// `metrics` and `evaluation` are the nearest records, which count only if they are of the checkpoint's step.
cJSON *openai_checkpoint(const char *job_id, const cJSON *checkpoint, const cJSON *metrics, const cJSON *evaluation);
