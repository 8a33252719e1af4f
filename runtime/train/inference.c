#include "runtime/train/inference.h"

#include "runtime/data/prompt.h"

static size_t place(Engine *engine, PassShape shape, void *memory, void **workspace) {
    Arena arena = {.memory = memory};
    Activations activations;
    engine_place_weights(engine, &arena);
    *workspace = arena_take(&arena, engine_place_activations(engine, &activations, shape, NULL));
    return arena.used;
}

static PassShape shape_of(const InferenceRequest *request) {
    return generator_shape(request->backend, request->slots, request->context);
}

// Gives an engine without memory. A model that nothing was trained of stays in the type that its files have.
static bool describe(const InferenceRequest *request, Engine *engine, Error *error) {
    Inputs *inputs = request->inputs;
    Layout *layout = &inputs->network.layout;
    if (layout->classifies || model_is_encoder(&layout->config))
        return fail(error, ERROR_BAD_MODEL, "this model is a classifier, and generates no text");
    if (!request->trained_path && !inputs->source.lora)
        layout_freeze(layout);
    *engine = (Engine){.backend = request->backend, .network = &inputs->network, .positions = request->context};
    return weights_choose_storage(layout, &inputs->source, request->backend, error) &&
           layout_place(layout, (Division){.world = 1}, error);
}

bool inference_measure(const InferenceRequest *request, int64_t *bytes, Error *error) {
    Engine engine;
    void *workspace;
    if (!describe(request, &engine, error))
        return false;
    *bytes = (int64_t)place(&engine, shape_of(request), NULL, &workspace) + request->backend->scratch_bytes;
    return true;
}

// The files are checked first as well, since reading one that was cut short would end the process.
static bool load(const InferenceRequest *request, const Engine *engine, Error *error) {
    TensorSet trained = {0};
    ModelSource source = request->inputs->source;
    source.trained = request->trained_path ? &trained : NULL;
    bool loaded = inputs_check_mapped(request->inputs, error) &&
                  (!request->trained_path || tensor_set_add_file(&trained, request->trained_path, error)) &&
                  engine_load(engine, &(WeightLoad){.source = &source, .seed = request->seed}, error) &&
                  engine->backend->ops->synchronize(engine->backend, error) &&
                  inputs_check_mapped(request->inputs, error);
    tensor_set_free(&trained);
    return loaded;
}

bool inference_open(const InferenceRequest *request, Inference *inference, Error *error) {
    Backend *backend = request->backend;
    PassShape shape = shape_of(request);
    void *workspace;
    *inference = (Inference){0};
    if (!describe(request, &inference->engine, error))
        return false;
    inference->bytes = place(&inference->engine, shape, NULL, &workspace);
    if (!(inference->memory = backend->ops->allocate(backend, inference->bytes)))
        return backend->ops->synchronize(backend, error) && // a broken device refuses too
               fail(error, ERROR_OUT_OF_MEMORY, "the model and its cache need %zu bytes, which the %s device lacks",
                    inference->bytes, backend->device);
    place(&inference->engine, shape, inference->memory, &workspace);
    return load(request, &inference->engine, error) &&
           (inference->generator = generator_open(&inference->engine, shape, workspace, error));
}

void inference_close(Inference *inference) {
    Backend *backend = inference->engine.backend;
    generator_close(inference->generator);
    if (inference->memory)
        backend->ops->release(backend, inference->memory, inference->bytes);
    *inference = (Inference){0};
}

bool inference_stop_ids(const Inputs *inputs, int32_t **ids, int *count, Error *error) {
    return token_ids_read(json_get(inputs->prepared, "stop_ids"), ids, count, error);
}
