// What steps and evaluations measure, in words.
#pragma once

#include "runtime/common/base/json.h"

typedef struct {
    const char *member, *name;
    int decimals;
    bool is_share;
} Score;

// In the order in which they are printed, up to one with no member. A record has those of its task.
extern const Score SCORES[];

const char *score_name(const Score *score, const cJSON *job);
bool score_is_in(const Score *score, const cJSON *record);
void describe_score_value(Buffer *out, const Score *score, const cJSON *record);

// Whether the job's steps say more than its progress does.
bool steps_have_scores(const cJSON *job);
// Each of these appends "  name value" for what there is. `step` is a metrics record, or NULL.
void describe_training_scores(Buffer *out, const cJSON *job);
void describe_step_scores(Buffer *out, const cJSON *job, const cJSON *step);
void describe_evaluation_scores(Buffer *out, const cJSON *job, const cJSON *evaluation);
