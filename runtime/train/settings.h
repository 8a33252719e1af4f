// The normalized spec as the training loop reads it, and what follows from it for each step.
#pragma once

#include "runtime/train/plan.h"

typedef enum { SCHEDULE_LINEAR, SCHEDULE_COSINE, SCHEDULE_CONSTANT } ScheduleKind;
typedef enum { METRIC_LOSS, METRIC_ACCURACY } Metric; // perplexity ranks as loss does

typedef struct {
    Plan plan;
    uint64_t seed;

    ScheduleKind schedule;
    int64_t warmup_steps;
    double learning_rate, weight_decay, beta1, beta2, epsilon, max_grad_norm;

    int64_t eval_interval, save_interval; // in steps; 0 for none
    int64_t first_eval_step;
    bool eval_on_start, save_predictions;
    bool save_best, load_best;
    Metric best_metric;
    bool greater_is_better;
    double recovery_interval_seconds; // 0 for none
    int sample_max_new_tokens;

    int64_t train_batch_size, eval_batch_size; // the most examples in a micro-batch
    int64_t memory_limit_bytes;                // 0 for the device's free memory
    bool auto_find_batch_size, recompute;
} Settings;

bool settings_read(const cJSON *spec, int64_t examples, Settings *settings, Error *error);

// Steps count from 1, so step 1 uses the schedule's value at 0.
double settings_learning_rate(const Settings *settings, int64_t step);
// The last step always evaluates, and it saves if any step does by interval.
bool settings_evaluates_at(const Settings *settings, int64_t step);
bool settings_saves_at(const Settings *settings, int64_t step);
