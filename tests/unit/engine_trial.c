#include "tests/unit/engine_trial.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/device/cpu/cpu_backend.h"
#include "runtime/model/families/config.h"
#include "runtime/objectives/cross_entropy.h"
#include "runtime/objectives/next_token.h"
#include "tests/unit/unit.h"

enum { HEAD_ROWS = 5 };

static void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    assert_non_null(memory);
    return memory;
}

static void start_engine(EngineTrial *trial, const ModelSource *source, PassKind kind, uint64_t seed) {
    Error error;
    Engine *engine = &trial->engine;
    *engine = (Engine){.backend = cpu_backend_open(1, &error),
                       .network = &trial->network,
                       .positions = TRIAL_POSITIONS,
                       .trains = kind != PASS_FORWARD_ONLY};
    Layout *layout = &trial->network.layout;
    assert_ok(engine->backend && weights_choose_storage(layout, source, engine->backend, &error) &&
                  layout_place(layout, (Division){.world = 1}, &error),
              &error);
    Arena measure = {0};
    engine_place_weights(engine, &measure);
    engine_place_gradients(engine, &measure);
    trial->state = allocate(measure.used);
    Arena arena = {.memory = trial->state};
    engine_place_weights(engine, &arena);
    engine_place_gradients(engine, &arena);
    assert_ok(engine_load(engine, &(WeightLoad){.source = source, .seed = seed}, &error), &error);

    PassShape shape = {kind, TRIAL_TOKENS, .head_rows = HEAD_ROWS};
    trial->workspace = allocate(engine_place_activations(engine, &trial->activations, shape, NULL));
    engine_place_activations(engine, &trial->activations, shape, trial->workspace);
    assert_ok(trial->builder = batch_builder_create(&trial->network.layout, TRIAL_TOKENS, &error), &error);
}

EngineTrial *engine_trial_open(const char *text, PassKind kind, uint64_t seed) {
    Error error;
    EngineTrial *trial = allocate(sizeof *trial);
    cJSON *json = json_parse(text, strlen(text), JSON_MAX_DEPTH, &error);
    ModelConfig config;
    LoraSpec lora = {0};
    ModelSource source = {.config = &config, .lora = json_get(json, "lora") ? &lora : NULL};
    assert_ok(json && model_config_parse(json, &config, &error), &error);
    if (source.lora)
        assert_ok(fields_read(LORA_FIELDS, json_get(json, "lora"), &lora, &error) &&
                      fields_fill(LORA_FIELDS, &lora, &error),
                  &error);
    AddHead *add_head = json_get(json, "num_labels") ? head_add_classifier : head_add_vocabulary;
    assert_ok(network_build(&config, source.lora, add_head, &trial->network, &error), &error);
    start_engine(trial, &source, kind, seed);
    fields_free(LORA_FIELDS, &lora);
    cJSON_Delete(json);
    return trial;
}

void engine_trial_close(EngineTrial *trial) {
    trial->engine.backend->ops->close(trial->engine.backend);
    batch_builder_free(trial->builder);
    network_free(&trial->network);
    free(trial->state);
    free(trial->workspace);
    free(trial);
}

Pass engine_trial_forward(EngineTrial *trial) {
    static const int LENGTHS[] = {9, 2, 13};
    for (int example = 0; example < (int)COUNT_OF(LENGTHS); example++) {
        int32_t *ids, *labels;
        batch_next(trial->builder, &ids, &labels);
        for (int i = 0; i < LENGTHS[example]; i++) {
            ids[i] = (i * i + 5 * example + 1) % trial->network.layout.config.vocabulary;
            labels[i] = i % 4 == 2 ? -100 : ids[i];
        }
        batch_add(trial->builder, (BatchEntry){.length = LENGTHS[example],
                                               .key = (uint64_t)example,
                                               .second = 3 * example % 4,
                                               .class_index = example % 2});
    }
    Pass pass;
    Error error;
    assert_ok(engine_forward(&trial->engine, trial->builder, &trial->activations, &pass, &error), &error);
    return pass;
}

static const ObjectiveSettings SETTINGS = {.args = &(Arguments){0}};

double engine_trial_loss(EngineTrial *trial) {
    Pass pass = engine_trial_forward(trial);
    double loss = 0;
    float losses[TRIAL_TOKENS];
    Error error;
    assert_ok(cross_entropy_fetch(&pass, 0, losses, &error), &error);
    for (int target = 0; target < pass.batch.targets; target++)
        loss += losses[target];
    return loss;
}

double engine_trial_train(EngineTrial *trial) {
    ObjectiveBatch batch = {engine_trial_forward(trial), .settings = &SETTINGS};
    double loss = 0;
    Error error;
    assert_ok(cross_entropy_train(&batch, (ObjectiveStep){.scale = 1, .device_loss = &loss}, &error), &error);
    engine_backward(&trial->engine, &batch.pass);
    return loss;
}
