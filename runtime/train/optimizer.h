// AdamW with its state sharded over ranks: each rank updates its own slice of every bucket.
#pragma once

#include "runtime/train/trainer.h"

// Starts summing one bucket's gradients over ranks. Collective.
bool optimizer_reduce(Trainer *trainer, const Bucket *bucket, Error *error);
// Adds the squares of this rank's slices to a total on the device, once the reductions are joined.
void optimizer_sum_squares(Trainer *trainer, double *total);
// Applies the update of step `progress.step`, zeroes the gradients, and starts giving every rank the new weights, which
// a pass joins stage by stage. Collective.
bool optimizer_update(Trainer *trainer, double learning_rate, double grad_scale, Error *error);
void optimizer_zero_grads(Trainer *trainer);

// The part of a tensor that this rank owns: elements first .. first + count, at `offset` in each array of the shard.
typedef struct {
    int64_t first, count, offset;
} OwnedPart;

OwnedPart optimizer_owned_part(const Trainer *trainer, const Tensor *tensor);

// One array of every rank's shard, laid out like the trainable buffer. It may be in the gradients' memory, so call
// optimizer_zero_grads afterwards. Collective; NULL on failure.
const float *optimizer_gather(Trainer *trainer, const float *shard, Error *error);
