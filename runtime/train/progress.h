#pragma once

#include "runtime/common/spec/arguments.h"

// With the weights and the optimizer's moments, this is all that a checkpoint holds. It is the same on every rank.
typedef struct {
    int64_t step, examples, tokens, targets; // applied so far
    double loss_scale;                       // used only in fp16
    int64_t steps_at_scale;
    // Scores are the best-model metric, signed so that lower is better; infinite until there is one.
    double best_score, best_checkpoint_score;
    double best_trained_score;          // which leaves out step 0
    int64_t best_step;                  // that has `best_trained_score`
    int64_t best_checkpoint_step;       // 0 for none
    int64_t evaluations_without_gain;   // in a row
    bool owes_evaluation, owes_samples; // due at `step`, and not yet done
} TrainingProgress;

static inline bool progress_stops_early(const TrainingProgress *progress, const Arguments *args) {
    return args->early_stopping_patience > 0 && progress->evaluations_without_gain >= args->early_stopping_patience;
}
