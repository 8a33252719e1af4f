// AdamW with its state sharded over ranks: each rank updates its own slice of every bucket. It is the keeper of the
// engine's weights, so a pass waits for a stage's new weights only when it acquires them.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/common/spec/arguments.h"
#include "runtime/model/engine.h"

// This rank's slice of every bucket, in bucket order. In fp32 the weights are their own master, and `master` is NULL.
typedef struct {
    float *master, *first, *second;
} Shard;

typedef struct {
    const Engine *engine;
    Collectives *group;
    Shard shard;
    int64_t weights_gathered; // the group's `issued` after the last update, whose all-gathers may still be running
    int reduced_buckets;      // of the gradients now in the engine
    Error *early_error;       // set while backward starts reductions
    bool reduction_failed;
} Optimizer;

// The optimizer must not be moved afterwards.
void optimizer_attach(Optimizer *optimizer, Engine *engine, Collectives *group);
// Lays out the shard, if the engine trains.
void optimizer_place(Optimizer *optimizer, Arena *arena);

// For a step's last backward pass: starts summing each bucket over ranks as soon as the pass has completed it. A
// failure is left in `error`, for optimizer_reduce to return.
void optimizer_reduce_early(Optimizer *optimizer, Error *error);
// Sums the remaining buckets, and adds the squares of this rank's slices to a total on the device. Collective.
bool optimizer_reduce(Optimizer *optimizer, double *squared_norm, Error *error);

typedef struct {
    const Arguments *args;
    int64_t step;
    double learning_rate, grad_scale;
} OptimizerStep;

// Applies the update, zeroes the gradients, and starts giving every rank the new weights. Collective.
bool optimizer_update(Optimizer *optimizer, OptimizerStep update, Error *error);
void optimizer_zero_grads(const Optimizer *optimizer);

// The part of a tensor that this rank owns: elements first .. first + count, at `offset` in each array of the shard.
typedef struct {
    int64_t first, count, offset;
} OwnedPart;

OwnedPart optimizer_owned_part(const Optimizer *optimizer, const Tensor *tensor);

// One array of every rank's shard, laid out like the trainable buffer. It may be in the gradients' memory, so call
// optimizer_zero_grads afterwards. Collective; NULL on failure.
const float *optimizer_gather(const Optimizer *optimizer, const float *shard, Error *error);
