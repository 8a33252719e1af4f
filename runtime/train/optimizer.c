#include "runtime/train/optimizer.h"

#include <math.h>

#include "runtime/common/base/arithmetic.h"

// This rank's slice of a bucket.
typedef struct {
    int64_t begin, count; // in the trainable buffer
    int64_t in_shard;
} Slice;

static Slice slice_of(const Trainer *trainer, const Bucket *bucket) {
    int64_t count = bucket->count / trainer->group->world;
    return (Slice){bucket->offset + trainer->group->rank * count, count, bucket->offset / trainer->group->world};
}

bool optimizer_reduce(Trainer *trainer, const Bucket *bucket, Error *error) {
    return collectives_reduce_scatter(trainer->group, trainer->model.grads + bucket->offset,
                                      slice_of(trainer, bucket).count, error);
}

void optimizer_sum_squares(Trainer *trainer, double *total) {
    const Layout *layout = trainer->model.layout;
    for (int i = 0; i < layout->bucket_count; i++) {
        Slice slice = slice_of(trainer, &layout->buckets[i]);
        trainer->backend->ops->sum_squares(trainer->backend, total, trainer->model.grads + slice.begin, slice.count);
    }
}

// Elements first .. end of the slice.
static void update_range(Trainer *trainer, AdamW op, Slice slice, int64_t first, int64_t end) {
    const Shard *shard = &trainer->shard;
    if (first >= end)
        return;
    op.weights = model_advance(&trainer->model, trainer->model.trainable, slice.begin + first);
    op.master = shard->master ? shard->master + slice.in_shard + first : op.weights;
    op.grads = trainer->model.grads + slice.begin + first;
    op.first = shard->first + slice.in_shard + first;
    op.second = shard->second + slice.in_shard + first;
    op.count = end - first;
    trainer->backend->ops->adamw(trainer->backend, &op);
}

static void zero_grads(Trainer *trainer, int64_t begin, int64_t end) {
    if (begin < end)
        trainer->backend->ops->zero(trainer->backend, trainer->model.grads + begin, (end - begin) * sizeof(float));
}

void optimizer_zero_grads(Trainer *trainer) {
    zero_grads(trainer, 0, trainer->model.layout->trainable_count);
}

bool optimizer_update(Trainer *trainer, double learning_rate, double grad_scale, Error *error) {
    const Arguments *args = &trainer->spec->args;
    const Layout *layout = trainer->model.layout;
    double step = (double)trainer->progress.step;
    AdamW undecayed = {.grad_scale = (float)grad_scale,
                       .decay = 1,
                       .step_size = (float)(learning_rate / (1 - pow(args->adam_beta1, step))),
                       .second_correction = (float)sqrt(1 - pow(args->adam_beta2, step)),
                       .epsilon = (float)args->adam_epsilon,
                       .beta1 = (float)args->adam_beta1,
                       .beta2 = (float)args->adam_beta2,
                       .one_minus_beta1 = (float)(1 - args->adam_beta1),
                       .one_minus_beta2 = (float)(1 - args->adam_beta2)};
    AdamW decayed = undecayed;
    decayed.decay = (float)(1 - learning_rate * args->weight_decay);

    for (int i = layout->bucket_count - 1; i >= 0; i--) { // in the order that the next pass needs them
        const Bucket *bucket = &layout->buckets[i];
        Slice slice = slice_of(trainer, bucket);
        int64_t boundary = min_i64(slice.count, max_i64(0, bucket->offset + bucket->decayed - slice.begin));
        if (decayed.decay == 1)
            boundary = 0;
        update_range(trainer, decayed, slice, 0, boundary);
        update_range(trainer, undecayed, slice, boundary, slice.count);
        if (!collectives_all_gather(trainer->group,
                                    model_advance(&trainer->model, trainer->model.trainable, bucket->offset),
                                    slice.count * dtype_size(trainer->backend->dtype), error))
            return false;
        zero_grads(trainer, bucket->offset, slice.begin);
        zero_grads(trainer, slice.begin + slice.count, bucket->offset + bucket->count);
    }
    trainer->weights_gathered = trainer->group->issued;
    return true;
}

OwnedPart optimizer_owned_part(const Trainer *trainer, const Tensor *tensor) {
    const Bucket *bucket = trainer->model.layout->buckets;
    while (tensor->offset >= bucket->offset + bucket->count)
        bucket++;
    Slice slice = slice_of(trainer, bucket);
    int64_t begin = max_i64(slice.begin, tensor->offset);
    int64_t end = min_i64(slice.begin + slice.count, tensor->offset + tensor_elements(tensor));
    return begin < end ? (OwnedPart){begin - tensor->offset, end - begin, slice.in_shard + begin - slice.begin}
                       : (OwnedPart){0};
}

const float *optimizer_gather(Trainer *trainer, const float *shard, Error *error) {
    if (trainer->group->world == 1)
        return shard;
    const Layout *layout = trainer->model.layout;
    float *whole = trainer->model.grads;
    for (int i = 0; i < layout->bucket_count; i++) {
        Slice slice = slice_of(trainer, &layout->buckets[i]);
        size_t bytes = slice.count * sizeof(float);
        trainer->backend->ops->copy(trainer->backend, whole + slice.begin, shard + slice.in_shard, bytes);
        if (!collectives_all_gather(trainer->group, whole + layout->buckets[i].offset, bytes, error))
            return NULL;
    }
    collectives_join(trainer->group);
    return whole;
}
