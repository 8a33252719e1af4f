#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model/families/config.h"
#include "runtime/objectives/cross_entropy.h"
#include "runtime/objectives/next_token.h"
#include "tests/unit/engine_trial.h"
#include "tests/unit/unit.h"

#define SIZES                                                                                                          \
    "\"vocab_size\": 19, \"hidden_size\": 12, \"num_hidden_layers\": 3, \"max_position_embeddings\": 24, "             \
    "\"initializer_range\": 0.5, "
#define GPT2 "{\"model_type\": \"gpt2\", " SIZES "\"n_head\": 3"
#define LLAMA "{\"model_type\": \"llama\", " SIZES "\"num_attention_heads\": 2, \"intermediate_size\": 10"

#define GEMMA4                                                                                                         \
    "{\"model_type\": \"gemma4_text\", " SIZES "\"num_attention_heads\": 4, \"intermediate_size\": 10, "               \
    "\"layer_types\": [\"sliding_attention\", \"full_attention\", \"full_attention\"], \"num_kv_shared_layers\": 1, "  \
    "\"head_dim\": 4, \"global_head_dim\": 8, \"hidden_size_per_layer_input\": 6, \"vocab_size_per_layer_input\": 19"

// The expected values are those of Transformers' LlamaForCausalLM in float64, on an export of the same fresh weights.
static void a_model_runs_without_a_trainer(void **state) {
    (void)state;
    static const int32_t PREDICTED[] = {5, 5, 5, 5, 0, 5, 6, 15, 12, 5, 5, 9, 5, 7, 15, 8};
    EngineTrial *trial = engine_trial_open(LLAMA "}", PASS_FORWARD_ONLY, 7);
    assert_null(trial->engine.weights.grads);
    assert_near(engine_trial_loss(trial), 73.147764, 1e-4);
    Pass pass = engine_trial_forward(trial);
    cross_entropy_predict(&pass, 0);
    assert_int_equal(pass.batch.targets, COUNT_OF(PREDICTED));
    assert_memory_equal(pass.activations->predicted, PREDICTED, sizeof PREDICTED);
    engine_trial_close(trial);
}

// Keeps NaNs in every stage that is not held, and takes the gradients away as soon as they are said to be complete.
typedef struct {
    EngineTrial *trial;
    const Weights *kept;
    float *grads;
    int held; // a stage, or -1
} StrictKeeper;

static void acquire(void *context, int stage, AcquireKind kind) {
    (void)kind;
    StrictKeeper *keeper = context;
    const Layout *layout = &keeper->trial->network.layout;
    assert_int_equal(keeper->held, -1);
    keeper->held = stage;
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
        if (tensor->stage == stage)
            memcpy(weights_values(&keeper->trial->engine.weights, tensor), weights_values(keeper->kept, tensor),
                   tensor_elements(tensor) * sizeof(float));
}

static void spoil(const Weights *weights, const Layout *layout) {
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
        for (int64_t i = 0; i < tensor_elements(tensor); i++)
            ((float *)weights_values(weights, tensor))[i] = NAN;
}

static void release(void *context, int stage, ReleaseKind kind) {
    StrictKeeper *keeper = context;
    const Layout *layout = &keeper->trial->network.layout;
    const Weights *weights = &keeper->trial->engine.weights;
    assert_int_equal(keeper->held, stage);
    keeper->held = -1;
    spoil(weights, layout);
    for (const Tensor *tensor = layout->tensors; tensor < layout->tensors + layout->tensor_count; tensor++)
        if (kind == RELEASE_GRADIENTS && tensor->stage == stage && tensor->trainable)
            memcpy((char *)keeper->grads + tensor->byte_offset, weights_grads(weights, tensor),
                   tensor_elements(tensor) * sizeof(float));
}

static void a_pass_touches_only_the_stage_that_it_holds(void **state) {
    (void)state;
    static const char *const MODELS[] = {GPT2 "}", LLAMA "}", GEMMA4 "}",
                                         LLAMA ", \"lora\": {\"target_modules\": \".*1.*v_proj\"}}"};
    for (size_t i = 0; i < COUNT_OF(MODELS); i++) {
        EngineTrial *plain = engine_trial_open(MODELS[i], PASS_TRAINING, 7);
        EngineTrial *trial = engine_trial_open(MODELS[i], PASS_RECOMPUTING, 7);
        size_t count = (size_t)trial->network.layout.trainable_count;
        StrictKeeper keeper = {trial, &plain->engine.weights, calloc(count, sizeof(float)), -1};
        trial->engine.weights.keeper = (WeightKeeper){acquire, release, &keeper};
        spoil(&trial->engine.weights, &trial->network.layout);

        assert_near(engine_trial_train(trial), engine_trial_train(plain), 0);
        assert_int_equal(keeper.held, -1);
        for (size_t element = 0; element < count; element++)
            assert_near(keeper.grads[element], plain->engine.weights.grads[element], 0);
        free(keeper.grads);
        engine_trial_close(trial);
        engine_trial_close(plain);
    }
}

static void a_block_beyond_the_limits_is_refused(void **state) {
    (void)state;
    static const struct {
        bool biases;
        const char *cause;
    } CASES[] = {{true, "beyond the limit of 44 tensors"}, {false, "beyond the limit of buffers"}};
    Error error;
    ModelConfig config;
    cJSON *json = cJSON_Parse(LLAMA "}");
    assert_ok(model_config_parse(json, &config, &error), &error);
    BlockPlan block = {0};
    for (int i = 0; i < MAX_SUBLAYERS; i++) {
        block.sublayers[i] = config.layers[0].block->sublayers[0];
        block.sublayers[i].output_norm = "output_norm";
    }
    config.layers[1].block = &block;
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        config.layers[1].attention.qkv_bias = config.layers[1].attention.output_bias = CASES[i].biases;
        Network network;
        assert_false(network_build(&config, &(LoraSpec){.r = 1}, NEXT_TOKEN.add_head, &network, &error));
        assert_contains(error.message, CASES[i].cause);
        network_free(&network);
    }
    cJSON_Delete(json);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_runs_without_a_trainer),
        cmocka_unit_test(a_pass_touches_only_the_stage_that_it_holds),
        cmocka_unit_test(a_block_beyond_the_limits_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
