// One rank's state during a job, and the helpers that its parts share.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/spec.h"
#include "runtime/model/pass.h"
#include "runtime/train/inputs.h"
#include "runtime/train/share.h"
#include "runtime/train/timetable.h"

enum {
    STAGING_FLOATS = 1 << 19,   // a piece of a tensor on its way between a file and the device
    EXCHANGE_DOUBLES = 1 << 12, // the most that one all-reduce sums
    EVALUATION_ROUND_ROWS = 1 << 12,
    STEP_WINDOW_ROWS = 1 << 18, // a larger step is shared out that many rows at a time
};

// With the weights and the optimizer's moments, this is all that a checkpoint holds. It is the same on every rank.
typedef struct {
    int64_t step, examples, tokens, targets; // applied so far
    double loss_scale;                       // used only in fp16
    int64_t steps_at_scale;
    // Scores are the best-model metric, signed so that lower is better; infinite until there is one.
    double best_score, best_checkpoint_score;
    int64_t best_checkpoint_step;       // 0 for none
    bool owes_evaluation, owes_samples; // due at `step`, and not yet done
} Progress;

// This rank's slice of every bucket, in bucket order. In fp32 the weights are their own master, and `master` is NULL.
typedef struct {
    float *master, *first, *second;
} Shard;

typedef struct {
    void *memory;
    size_t bytes;
} Allocation;

typedef struct {
    Link *link;
    const Spec *spec;
    const Inputs *inputs;
    Backend *backend;
    Collectives *group;
    Plan plan;
    Timetable timetable;
    Progress progress;
    int64_t resumed_step, saved_step; // where this attempt began, and the last step that a checkpoint holds

    // Device memory. `state` holds the model, the shard and the angles; `workspace` holds either kind of activations.
    Allocation state, workspace;
    double *exchange; // [EXCHANGE_DOUBLES]
    Model model;
    Shard shard;
    int64_t weights_gathered; // the group's `issued` after the last update, whose all-gathers may still be running
    float *rope_angles;
    int longest; // the most positions that any pass has
    bool frozen_is_shared;
    Activations training, evaluation;
    BatchLimits train_limits, eval_limits;

    // Host memory.
    BatchBuilder *builder;
    Row *rows;      // a window of a step's, or an evaluation round's
    float *staging; // [2 * STAGING_FLOATS]
} Trainer;

static inline bool trainer_is_first(const Trainer *trainer) {
    return trainer->group->rank == 0;
}

// Sums the first `count` values of `exchange` over ranks, and waits for them. Collective.
bool trainer_sum_exchange(Trainer *trainer, double *sums, int64_t count, Error *error);
// Replaces host values with their sums over ranks. Collective.
bool trainer_sum(Trainer *trainer, double *values, int64_t count, Error *error);
// Up to STAGING_FLOATS floats' worth of device memory, as all operations and collectives so far leave it. It is
// readable until the next call. NULL on failure.
const void *trainer_view(Trainer *trainer, const void *device, size_t bytes, Error *error);
// Describes an example. `place` is its slot in a step, or its first target in an evaluation's round.
Row trainer_row(const Trainer *trainer, const TokenFile *file, int64_t example, int64_t place);
Dealing trainer_dealing(const Trainer *trainer, BatchLimits limits);
// Uploads the examples in the builder, for the training or the evaluation activations.
bool trainer_begin_pass(Trainer *trainer, bool training, Pass *pass, Error *error);
// Adds a row of a dataset to the builder. In training, dropout is keyed by the step after `progress.step`.
void trainer_add_row(Trainer *trainer, const Row *row, bool training);
// Fails for a micro-batch that had no room for even one row.
bool trainer_check_taken(int64_t rows, Error *error);
// Sends a report, and takes ownership of it. Only the first rank's are sent.
void trainer_report(Trainer *trainer, cJSON *message);
