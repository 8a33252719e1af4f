#include "runtime/model/engine.h"

#include "runtime/model/layers/rope.h"

void engine_place(Engine *engine, Arena *arena) {
    const Layout *layout = &engine->network->layout;
    engine->weights.trainable = arena_take(arena, (size_t)layout->trainable_bytes);
    if (!engine->frozen_is_shared)
        engine->weights.frozen = arena_take(arena, (size_t)layout->frozen_bytes);
    if (layout->config.rope.size > 0)
        engine->rope_angles = arena_take(arena, sizeof(float) * engine->positions * layout->config.rope.size);
    if (engine->trains)
        engine->weights.grads = arena_take(arena, layout->trainable_count * sizeof(float));
}

bool engine_load(const Engine *engine, const WeightLoad *load, Error *error) {
    const Layout *layout = &engine->network->layout;
    return weights_load(&engine->weights, layout, engine->backend, load, error) &&
           (!engine->rope_angles ||
            rope_load_angles(&layout->config.rope, engine->positions, engine->backend, engine->rope_angles, error));
}

size_t engine_place_activations(const Engine *engine, Activations *activations, PassShape shape, void *memory) {
    const Network *network = engine->network;
    return activations_place(activations, &network->layout, &network->buffers, engine->backend->dtype, shape, memory);
}

bool engine_forward(const Engine *engine, BatchBuilder *builder, const Activations *activations, Pass *pass,
                    Error *error) {
    if (!batch_is_valid(builder))
        return fail(error, ERROR_INPUTS_CHANGED,
                    "a token id is outside the vocabulary: the job's token file is damaged");
    bool training = activations->shape.kind != PASS_FORWARD_ONLY;
    *pass = (Pass){.backend = engine->backend,
                   .layout = &engine->network->layout,
                   .weights = &engine->weights,
                   .activations = activations,
                   .rope_angles = engine->rope_angles,
                   .batch = batch_upload(builder, engine->backend, activations->batch, training)};
    body_forward(&engine->network->body, pass);
    return true;
}

void engine_backward(const Engine *engine, const Pass *pass) {
    body_backward(&engine->network->body, pass);
}
