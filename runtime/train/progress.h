#pragma once

#include <stdbool.h>
#include <stdint.h>

// With the weights and the optimizer's moments, this is all that a checkpoint holds. It is the same on every rank.
typedef struct {
    int64_t step, examples, tokens, targets; // applied so far
    double loss_scale;                       // used only in fp16
    int64_t steps_at_scale;
    // Scores are the best-model metric, signed so that lower is better; infinite until there is one.
    double best_score, best_checkpoint_score;
    int64_t best_checkpoint_step;       // 0 for none
    bool owes_evaluation, owes_samples; // due at `step`, and not yet done
} TrainingProgress;
