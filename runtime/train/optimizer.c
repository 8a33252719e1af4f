#include "runtime/train/optimizer.h"

#include <math.h>

#include "runtime/common/base/arithmetic.h"

static const Layout *layout_of(const Optimizer *optimizer) {
    return &optimizer->engine->network->layout;
}

static Stretch slice_of(const Optimizer *optimizer, const Bucket *bucket) {
    return layout_slice(layout_of(optimizer), bucket->elements, optimizer->group->rank);
}

static char *weights_of(const Optimizer *optimizer, Stretch slice) {
    const Weights *weights = &optimizer->engine->weights;
    size_t size = dtype_size(layout_of(optimizer)->dtype);
    return layout_is_sharded(layout_of(optimizer)) ? weights->shard.trainable + slice.in_shard * size
                                                   : weights->trainable + slice.offset * size;
}

static float *grads_of(const Optimizer *optimizer, Stretch slice) {
    const Weights *weights = &optimizer->engine->weights;
    return layout_is_sharded(layout_of(optimizer)) ? weights->shard.grads + slice.in_shard
                                                   : weights->grads + slice.offset;
}

static float *state_of(const Optimizer *optimizer, Stretch slice, StateArray array) {
    return optimizer->shard[array] ? optimizer->shard[array] + slice.in_shard : (float *)weights_of(optimizer, slice);
}

// Keeping weights that every rank holds whole

// Starts summing the buckets that begin at or after the stage.
static void reduce_from_stage(Optimizer *optimizer, int stage) {
    const Layout *layout = layout_of(optimizer);
    while (optimizer->reduced_buckets < layout->bucket_count &&
           layout->buckets[optimizer->reduced_buckets].first_stage >= stage) {
        const Bucket *bucket = &layout->buckets[optimizer->reduced_buckets++];
        collectives_reduce_scatter(optimizer->group, optimizer->engine->weights.grads + bucket->elements.offset,
                                   slice_of(optimizer, bucket).count, NULL);
    }
}

// Joins the all-gathers of the buckets that begin at or before the stage.
static void acquire_stage(void *context, int stage, AcquireKind kind) {
    (void)kind;
    const Optimizer *optimizer = context;
    const Layout *layout = layout_of(optimizer);
    int later = 0;
    while (later < layout->bucket_count && layout->buckets[later].first_stage > stage)
        later++;
    collectives_join_first(optimizer->group, optimizer->weights_gathered - later);
}

static void release_stage(void *context, int stage, ReleaseKind kind) {
    Optimizer *optimizer = context;
    if (kind == RELEASE_GRADIENTS && optimizer->reduces_early)
        reduce_from_stage(optimizer, stage);
}

static bool spread_update(Optimizer *optimizer, const Bucket *bucket, Error *error) {
    Stretch slice = slice_of(optimizer, bucket);
    if (!collectives_all_gather(optimizer->group, weights_of(optimizer, bucket->elements),
                                slice.count * dtype_size(layout_of(optimizer)->dtype), error))
        return false;
    optimizer->weights_gathered = optimizer->group->issued;
    engine_zero_around(optimizer->engine, bucket->elements, slice);
    return true;
}

// The step

void optimizer_place(Optimizer *optimizer, const Engine *engine, Arena *arena) {
    const Layout *layout = &engine->network->layout;
    *optimizer = (Optimizer){.engine = engine};
    for (StateArray array = 0; engine->trains && array < STATE_ARRAYS; array++)
        if (array != STATE_MASTER || layout->dtype != DTYPE_F32)
            optimizer->shard[array] = arena_take(arena, layout->shard_count * sizeof(float));
}

void optimizer_attach(Optimizer *optimizer, Engine *engine, Collectives *group) {
    optimizer->group = group;
    engine->weights.keeper = layout_is_sharded(layout_of(optimizer))
                                 ? windows_keeper(&optimizer->windows, engine, group)
                                 : (WeightKeeper){acquire_stage, release_stage, optimizer};
}

void optimizer_reduce_early(Optimizer *optimizer) {
    optimizer->reduces_early = true;
}

void optimizer_reduce(Optimizer *optimizer, double *squared_norm) {
    Backend *backend = optimizer->engine->backend;
    const Layout *layout = layout_of(optimizer);
    if (layout_is_sharded(layout))
        windows_collect(&optimizer->windows);
    else
        reduce_from_stage(optimizer, 0);
    optimizer->reduced_buckets = 0;
    optimizer->reduces_early = false;
    collectives_join(optimizer->group);
    for (int i = 0; i < layout->bucket_count; i++) {
        Stretch slice = slice_of(optimizer, &layout->buckets[i]);
        backend->ops->sum_squares(backend, squared_norm, grads_of(optimizer, slice), slice.count);
    }
}

// Elements first .. end of the slice.
static void update_range(const Optimizer *optimizer, AdamW op, Stretch slice, int64_t first, int64_t end) {
    Backend *backend = optimizer->engine->backend;
    if (first >= end)
        return;
    Stretch range = {slice.offset + first, end - first, slice.in_shard + first};
    op.weights = weights_of(optimizer, range);
    op.grads = grads_of(optimizer, range);
    op.master = state_of(optimizer, range, STATE_MASTER);
    op.first = state_of(optimizer, range, STATE_FIRST_MOMENT);
    op.second = state_of(optimizer, range, STATE_SECOND_MOMENT);
    op.count = range.count;
    backend->ops->adamw(backend, &op);
}

void optimizer_zero_grads(const Optimizer *optimizer) {
    Backend *backend = optimizer->engine->backend;
    const Layout *layout = layout_of(optimizer);
    int64_t count = layout_is_sharded(layout) ? layout->shard_count : layout->trainable_count;
    backend->ops->zero(backend, grads_of(optimizer, (Stretch){0}), count * sizeof(float));
}

bool optimizer_update(Optimizer *optimizer, OptimizerStep update, Error *error) {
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
        Stretch slice = slice_of(optimizer, bucket);
        int64_t boundary = min_i64(slice.count, max_i64(0, bucket->elements.offset + bucket->decayed - slice.offset));
        if (decayed.decay == 1)
            boundary = 0;
        update_range(optimizer, decayed, slice, 0, boundary);
        update_range(optimizer, undecayed, slice, boundary, slice.count);
        if (!layout_is_sharded(layout) && !spread_update(optimizer, bucket, error))
            return false;
    }
    windows_forget(&optimizer->windows);
    return true;
}

OwnedPart optimizer_owned_part(const Optimizer *optimizer, const Tensor *tensor, StateArray array) {
    const Layout *layout = layout_of(optimizer);
    int64_t size = (int64_t)dtype_size(layout->dtype);
    Stretch own = layout_owned_bytes(layout, tensor, optimizer->group->rank);
    Stretch slice = {(tensor->byte_offset + own.offset) / size, own.count / size, own.in_shard / size};
    return (OwnedPart){own.offset / size, slice.count, state_of(optimizer, slice, array)};
}
