#include "runtime/train/optimizer.h"

#include <math.h>

#include "runtime/common/base/arithmetic.h"

// This rank's slice of a bucket.
typedef struct {
    int64_t begin, count; // in the trainable buffer
    int64_t in_shard;
} Slice;

static const Layout *layout_of(const Optimizer *optimizer) {
    return &optimizer->engine->network->layout;
}

static Slice slice_of(const Optimizer *optimizer, const Bucket *bucket) {
    const Collectives *group = optimizer->group;
    int64_t count = bucket->count / group->world;
    return (Slice){bucket->offset + group->rank * count, count, bucket->offset / group->world};
}

// Starts summing the buckets that begin at or after the stage.
static void reduce_from_stage(Optimizer *optimizer, int stage, Error *error) {
    const Layout *layout = layout_of(optimizer);
    while (!optimizer->reduction_failed && optimizer->reduced_buckets < layout->bucket_count &&
           layout->buckets[optimizer->reduced_buckets].first_stage >= stage) {
        const Bucket *bucket = &layout->buckets[optimizer->reduced_buckets++];
        float *grads = optimizer->engine->weights.grads + bucket->offset;
        optimizer->reduction_failed =
            !collectives_reduce_scatter(optimizer->group, grads, slice_of(optimizer, bucket).count, error);
    }
}

// Joins the all-gathers of the buckets that begin at or before the stage.
static void acquire_stage(void *context, int stage) {
    const Optimizer *optimizer = context;
    const Layout *layout = layout_of(optimizer);
    int later = 0;
    while (later < layout->bucket_count && layout->buckets[later].first_stage > stage)
        later++;
    collectives_join_first(optimizer->group, optimizer->weights_gathered - later);
}

static void release_stage(void *context, int stage, ReleaseKind kind) {
    Optimizer *optimizer = context;
    if (kind == RELEASE_GRADIENTS && optimizer->early_error)
        reduce_from_stage(optimizer, stage, optimizer->early_error);
}

void optimizer_attach(Optimizer *optimizer, Engine *engine, Collectives *group) {
    *optimizer = (Optimizer){.engine = engine, .group = group};
    engine->weights.keeper = (WeightKeeper){acquire_stage, release_stage, optimizer};
}

void optimizer_place(Optimizer *optimizer, Arena *arena) {
    if (!optimizer->engine->trains)
        return;
    size_t bytes = layout_of(optimizer)->trainable_count / optimizer->group->world * sizeof(float);
    optimizer->shard.first = arena_take(arena, bytes);
    optimizer->shard.second = arena_take(arena, bytes);
    if (optimizer->engine->backend->dtype != DTYPE_F32)
        optimizer->shard.master = arena_take(arena, bytes);
}

void optimizer_reduce_early(Optimizer *optimizer, Error *error) {
    optimizer->early_error = error;
}

bool optimizer_reduce(Optimizer *optimizer, double *squared_norm, Error *error) {
    const Engine *engine = optimizer->engine;
    const Layout *layout = layout_of(optimizer);
    reduce_from_stage(optimizer, 0, error);
    optimizer->reduced_buckets = 0;
    optimizer->early_error = NULL;
    if (optimizer->reduction_failed)
        return false;
    collectives_join(optimizer->group);
    for (int i = 0; i < layout->bucket_count; i++) {
        Slice slice = slice_of(optimizer, &layout->buckets[i]);
        engine->backend->ops->sum_squares(engine->backend, squared_norm, engine->weights.grads + slice.begin,
                                          slice.count);
    }
    return true;
}

static void *trainable_at(const Engine *engine, int64_t offset) {
    return engine->weights.trainable + offset * dtype_size(engine->backend->dtype);
}

// Elements first .. end of the slice.
static void update_range(const Optimizer *optimizer, AdamW op, Slice slice, int64_t first, int64_t end) {
    const Engine *engine = optimizer->engine;
    const Shard *shard = &optimizer->shard;
    if (first >= end)
        return;
    op.weights = trainable_at(engine, slice.begin + first);
    op.master = shard->master ? shard->master + slice.in_shard + first : op.weights;
    op.grads = engine->weights.grads + slice.begin + first;
    op.first = shard->first + slice.in_shard + first;
    op.second = shard->second + slice.in_shard + first;
    op.count = end - first;
    engine->backend->ops->adamw(engine->backend, &op);
}

static void zero_grads(const Engine *engine, int64_t begin, int64_t end) {
    if (begin < end)
        engine->backend->ops->zero(engine->backend, engine->weights.grads + begin, (end - begin) * sizeof(float));
}

void optimizer_zero_grads(const Optimizer *optimizer) {
    zero_grads(optimizer->engine, 0, layout_of(optimizer)->trainable_count);
}

bool optimizer_update(Optimizer *optimizer, OptimizerStep update, Error *error) {
    const Engine *engine = optimizer->engine;
    const Arguments *args = update.args;
    const Layout *layout = layout_of(optimizer);
    double step = (double)update.step;
    AdamW undecayed = {.grad_scale = (float)update.grad_scale,
                       .decay = 1,
                       .step_size = (float)(update.learning_rate / (1 - pow(args->adam_beta1, step))),
                       .second_correction = (float)sqrt(1 - pow(args->adam_beta2, step)),
                       .epsilon = (float)args->adam_epsilon,
                       .beta1 = (float)args->adam_beta1,
                       .beta2 = (float)args->adam_beta2,
                       .one_minus_beta1 = (float)(1 - args->adam_beta1),
                       .one_minus_beta2 = (float)(1 - args->adam_beta2)};
    AdamW decayed = undecayed;
    decayed.decay = (float)(1 - update.learning_rate * args->weight_decay);

    for (int i = layout->bucket_count - 1; i >= 0; i--) { // in the order that the next pass needs them
        const Bucket *bucket = &layout->buckets[i];
        Slice slice = slice_of(optimizer, bucket);
        int64_t boundary = min_i64(slice.count, max_i64(0, bucket->offset + bucket->decayed - slice.begin));
        if (decayed.decay == 1)
            boundary = 0;
        update_range(optimizer, decayed, slice, 0, boundary);
        update_range(optimizer, undecayed, slice, boundary, slice.count);
        if (!collectives_all_gather(optimizer->group, trainable_at(engine, bucket->offset),
                                    slice.count * dtype_size(engine->backend->dtype), error))
            return false;
        zero_grads(engine, bucket->offset, slice.begin);
        zero_grads(engine, slice.begin + slice.count, bucket->offset + bucket->count);
    }
    optimizer->weights_gathered = optimizer->group->issued;
    return true;
}

OwnedPart optimizer_owned_part(const Optimizer *optimizer, const Tensor *tensor) {
    const Bucket *bucket = layout_of(optimizer)->buckets;
    while (tensor->offset >= bucket->offset + bucket->count)
        bucket++;
    Slice slice = slice_of(optimizer, bucket);
    int64_t begin = max_i64(slice.begin, tensor->offset);
    int64_t end = min_i64(slice.begin + slice.count, tensor->offset + tensor_elements(tensor));
    return begin < end ? (OwnedPart){begin - tensor->offset, end - begin, slice.in_shard + begin - slice.begin}
                       : (OwnedPart){0};
}

const float *optimizer_gather(const Optimizer *optimizer, const float *shard, Error *error) {
    if (optimizer->group->world == 1)
        return shard;
    const Layout *layout = layout_of(optimizer);
    Backend *backend = optimizer->engine->backend;
    float *whole = optimizer->engine->weights.grads;
    for (int i = 0; i < layout->bucket_count; i++) {
        Slice slice = slice_of(optimizer, &layout->buckets[i]);
        size_t bytes = slice.count * sizeof(float);
        backend->ops->copy(backend, whole + slice.begin, shard + slice.in_shard, bytes);
        if (!collectives_all_gather(optimizer->group, whole + layout->buckets[i].offset, bytes, error))
            return NULL;
    }
    collectives_join(optimizer->group);
    return whole;
}
