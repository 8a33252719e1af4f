// AdamW with its state sharded over ranks: each rank updates its own slice of every bucket. It sets the keeper of the
// engine's weights, so a pass waits for a stage's new weights only when it acquires them.
#pragma once

#include "runtime/common/spec/arguments.h"
#include "runtime/train/windows.h"

// What a checkpoint holds of each trainable element, in fp32.
typedef enum { STATE_MASTER, STATE_FIRST_MOMENT, STATE_SECOND_MOMENT, STATE_ARRAYS } StateArray;

typedef struct {
    const Engine *engine;
    Collectives *group;
    // This rank's slice of every bucket, in bucket order. In fp32 the weights are their own master, which is NULL here.
    float *shard[STATE_ARRAYS];
    Windows windows; // with full sharding

    // Without it:
    int64_t weights_gathered; // the group's `issued` after the last update, whose all-gathers may still be running
    int reduced_buckets;      // of the gradients now in the engine
    bool reduces_early;
} Optimizer;

// Lays out the shard, if the engine trains.
void optimizer_place(Optimizer *optimizer, const Engine *engine, Arena *arena);
// The optimizer must not be moved afterwards.
void optimizer_attach(Optimizer *optimizer, Engine *engine, Collectives *group);

// For a step's last backward pass: starts summing each bucket over ranks as soon as the pass has completed it.
void optimizer_reduce_early(Optimizer *optimizer);
// Sums the remaining buckets, and adds the squares of this rank's slices to a total on the device. Collective; a
// failure is reported by the group's next collective.
void optimizer_reduce(Optimizer *optimizer, double *squared_norm);

typedef struct {
    const Arguments *args;
    int64_t step;
    double learning_rate, grad_scale;
} OptimizerStep;

// Applies the update, zeroes the gradients, and starts giving the new weights to ranks that hold them. Collective.
bool optimizer_update(Optimizer *optimizer, OptimizerStep update, Error *error);
void optimizer_zero_grads(const Optimizer *optimizer);

// The part of a trainable tensor that this rank owns: elements first .. first + count, which lie at `values`.
typedef struct {
    int64_t first, count;
    float *values;
} OwnedPart;

OwnedPart optimizer_owned_part(const Optimizer *optimizer, const Tensor *tensor, StateArray array);
