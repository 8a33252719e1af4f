#include "runtime/train/windows.h"

static const Layout *layout_of(const Windows *self) {
    return &self->engine->network->layout;
}

// `unit` is the size of the stretch's elements.
static void gather_stretch(const Windows *self, char *buffer, const char *shard, Stretch whole, size_t unit) {
    Backend *backend = self->engine->backend;
    Stretch own = layout_slice(layout_of(self), whole, self->group->rank);
    if (own.count == 0)
        return;
    backend->ops->copy(backend, buffer + own.offset * unit, shard + own.in_shard * unit, own.count * unit);
    collectives_all_gather(self->group, buffer + whole.offset * unit, own.count * unit, NULL);
}

static void gather(Windows *self, const Stage *stage) {
    const Weights *weights = &self->engine->weights;
    Window *window = &self->windows[stage->window];
    if (window->weights == stage)
        return;
    collectives_join_first(self->group, window->gathered); // one that was started ahead, and never needed
    gather_stretch(self, weights->frozen, weights->shard.frozen, stage->frozen, 1);
    if (stage->bucket)
        gather_stretch(self, weights->trainable, weights->shard.trainable, stage->bucket->elements,
                       dtype_size(layout_of(self)->dtype));
    window->weights = stage;
    window->gathered = self->group->issued;
}

static void reduce(const Windows *self, Window *window) {
    if (!window->grads || window->is_reducing)
        return;
    Stretch whole = window->grads->elements;
    collectives_reduce_scatter(self->group, self->engine->weights.grads + whole.offset,
                               whole.count / self->group->world, NULL);
    window->is_reducing = true;
    window->reduced = self->group->issued;
}

static void close_gradients(const Windows *self, Window *window) {
    if (!window->grads)
        return;
    const Weights *weights = &self->engine->weights;
    Backend *backend = self->engine->backend;
    Stretch own = layout_slice(layout_of(self), window->grads->elements, self->group->rank);
    reduce(self, window);
    collectives_join_first(self->group, window->reduced);
    backend->ops->copy(backend, weights->shard.grads + own.in_shard, weights->grads + own.offset,
                       own.count * sizeof(float));
    window->grads = NULL;
    window->is_reducing = false;
}

// The rank's own slice starts from what the step has summed so far, so that the reduction adds to that too.
static void open_gradients(const Windows *self, Window *window, const Bucket *bucket) {
    if (window->grads == bucket && !window->is_reducing)
        return;
    const Weights *weights = &self->engine->weights;
    Backend *backend = self->engine->backend;
    Stretch own = layout_slice(layout_of(self), bucket->elements, self->group->rank);
    close_gradients(self, window);
    engine_zero_around(self->engine, bucket->elements, own);
    backend->ops->copy(backend, weights->grads + own.offset, weights->shard.grads + own.in_shard,
                       own.count * sizeof(float));
    window->grads = bucket;
}

static void acquire(void *context, int index, AcquireKind kind) {
    Windows *self = context;
    const Layout *layout = layout_of(self);
    const Stage *stage = &layout->stages[index];
    Window *window = &self->windows[stage->window];
    bool backward = kind == ACQUIRE_BACKWARD;
    gather(self, stage);
    if (backward && stage->bucket)
        open_gradients(self, window, stage->bucket);
    bool has_next = backward ? index > layout->lowest_trained_stage : index + 1 < layout_stage_count(layout);
    if (has_next && layout->division.windows > 1)
        gather(self, backward ? stage - 1 : stage + 1);
    collectives_join_first(self->group, window->gathered);
}

static void release(void *context, int index, ReleaseKind kind) {
    Windows *self = context;
    const Stage *stage = &layout_of(self)->stages[index];
    Window *window = &self->windows[stage->window];
    if (kind == RELEASE_GRADIENTS && window->grads == stage->bucket)
        reduce(self, window);
}

WeightKeeper windows_keeper(Windows *self, const Engine *engine, Collectives *group) {
    *self = (Windows){.engine = engine, .group = group};
    return (WeightKeeper){acquire, release, self};
}

void windows_collect(Windows *self) {
    for (int i = 0; i < MAX_WINDOWS; i++)
        close_gradients(self, &self->windows[i]);
}

void windows_forget(Windows *self) {
    for (Window *window = self->windows; window < self->windows + MAX_WINDOWS; window++)
        if (window->weights && window->weights->bucket)
            window->weights = NULL;
}
