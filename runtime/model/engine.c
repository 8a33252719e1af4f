#include "runtime/model/engine.h"

#include "runtime/model/layers/rope.h"

void engine_place_weights(Engine *engine, Arena *arena) {
    const Layout *layout = &engine->network->layout;
    Weights *weights = &engine->weights;
    weights->trainable = arena_take(arena, layout->trainable_count * dtype_size(layout->dtype));
    if (!engine->frozen_is_shared)
        weights->frozen = arena_take(arena, (size_t)layout->frozen_bytes);
    if (layout_is_sharded(layout)) {
        weights->shard.trainable = arena_take(arena, layout->shard_count * dtype_size(layout->dtype));
        weights->shard.frozen = arena_take(arena, (size_t)layout->frozen_shard_bytes);
    }
    for (int i = 0; i < ATTENTION_TYPES; i++)
        engine->rope_angles[i] = arena_take(arena, rope_table_bytes(&layout->config.ropes[i], engine->positions));
}

void engine_place_gradients(Engine *engine, Arena *arena) {
    const Layout *layout = &engine->network->layout;
    if (engine->trains)
        engine->weights.grads = arena_take(arena, layout->trainable_count * sizeof(float));
    if (engine->trains && layout_is_sharded(layout))
        engine->weights.shard.grads = arena_take(arena, layout->shard_count * sizeof(float));
}

void engine_zero_around(const Engine *engine, Stretch whole, Stretch slice) {
    Backend *backend = engine->backend;
    float *grads = engine->weights.grads;
    int64_t after = slice.offset + slice.count;
    backend->ops->zero(backend, grads + whole.offset, (slice.offset - whole.offset) * sizeof *grads);
    backend->ops->zero(backend, grads + after, (whole.offset + whole.count - after) * sizeof *grads);
}

bool engine_load(const Engine *engine, const WeightLoad *load, Error *error) {
    const Layout *layout = &engine->network->layout;
    for (int i = 0; i < ATTENTION_TYPES; i++)
        if (layout->config.ropes[i].size > 0 && !rope_load_angles(&layout->config.ropes[i], engine->positions,
                                                                  engine->backend, engine->rope_angles[i], error))
            return false;
    return weights_load(&engine->weights, layout, engine->backend, load, error);
}

size_t engine_place_activations(const Engine *engine, Activations *activations, PassShape shape, void *memory) {
    const Network *network = engine->network;
    return activations_place(activations, &network->layout, &network->buffers, network->layout.dtype, shape,
                             engine_batch_use(engine, shape), memory);
}

BatchUse engine_batch_use(const Engine *engine, PassShape shape) {
    const Layout *layout = &engine->network->layout;
    bool trains = shape.kind != PASS_FORWARD_ONLY, drops = trains && layout->has_dropout && !engine->without_dropout;
    return (BatchUse){trains, drops, .shares = !drops && shape.slots == 0 && !layout->needs_every_token};
}

bool engine_forward(const Engine *engine, BatchBuilder *builder, const Activations *activations, Pass *pass,
                    Error *error) {
    if (!batch_is_valid(builder))
        return fail(
            error, ERROR_INPUTS_CHANGED,
            "a token id is outside the vocabulary, or a class outside the head: the job's token file is damaged");
    *pass = (Pass){.backend = engine->backend,
                   .layout = &engine->network->layout,
                   .pooler = engine->network->pooler.dense.weight ? &engine->network->pooler : NULL,
                   .weights = &engine->weights,
                   .activations = activations,
                   .rope_angles = engine->rope_angles,
                   .batch = batch_upload(builder, engine->backend, activations->batch, activations->use)};
    body_forward(&engine->network->body, pass);
    return true;
}

void engine_backward(const Engine *engine, const Pass *pass) {
    body_backward(&engine->network->body, pass);
}
